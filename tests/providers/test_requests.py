"""What is sent: checked against the official SDKs' types and against requests that vendors accepted."""

import json
from collections.abc import Iterable
from dataclasses import replace
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Protocol, Required, Union, get_args, get_origin

import httpx
import pytest
from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from typing_extensions import get_type_hints, is_typeddict

from tests.support import server as build
from tests.support.providers import (
    ask,
    each_api,
    plain_and_streamed,
    provider_for,
    recorded,
    served_in_chunks,
)
from tests.support.server import Server, chat_chunk, sse
from tramai import (
    ConfigurationError,
    Document,
    History,
    Image,
    Message,
    ToolCall,
    TramaiEngine,
    ai_service,
    operation,
)
from tramai.core.messages import OutputSchema, ToolSpec
from tramai.providers import AnthropicProvider, BedrockProvider, GoogleProvider

SCHEMA = {"type": "object", "properties": {"x": {"type": "integer"}}}
TOOLS = [ToolSpec("f", "Does it.", SCHEMA)]
USER = Message("user", "Answer in JSON.")
ATTACHMENTS = [
    Image.from_bytes(b"GIF89a"),
    Image.from_url("https://example.com/a.png"),
    Document.from_bytes(b"%PDF-1", name="a.pdf"),
    Document.from_url("https://example.com/b.pdf"),
    Document.from_bytes("é,1".encode(), name="a.csv"),
]
PARAMETERS = {
    "chat": completion_create_params.CompletionCreateParamsNonStreaming
    | completion_create_params.CompletionCreateParamsStreaming,
    "responses": response_create_params.ResponseCreateParamsNonStreaming
    | response_create_params.ResponseCreateParamsStreaming,
    "messages": message_create_params.MessageCreateParamsNonStreaming
    | message_create_params.MessageCreateParamsStreaming,
}
GEMINI, DEEPSEEK = "https://generativelanguage.googleapis.com/v1beta/openai", "https://api.deepseek.com"


def fits(value, kind):
    """Stricter than pydantic, which checks an `Iterable` lazily and lets unknown keys pass."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        fields = get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(item, fields[name]) for name, item in value.items())
    if origin is not None and origin is not dict and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return kind is Any or isinstance(value, origin or kind)


async def sent(api, *messages, url="http://127.0.0.1", **settings):
    """The body of a request to `url`, which a mock answers."""
    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(200, json=getattr(build, api)("ok").body)

    async with httpx.AsyncClient(transport=httpx.MockTransport(answer), trust_env=False) as client:
        await ask(provider_for(api, url, client=client), *messages, **settings)
    return bodies[0]


def after(response):
    """The messages of a tool loop's next round."""
    said = Message(
        "assistant", response.content, tool_calls=response.tool_calls, provider_data=response.provider_data
    )
    return [USER, said, *(Message("tool", "done", tool_call_id=call.id) for call in response.tool_calls)]


def foreign_round(id):
    return [
        Message("assistant", "", tool_calls=[ToolCall(id, "f", "{oops")]),
        Message("tool", "bad", tool_call_id=id, is_error=True),
    ]


async def reply(api, *chunks, stream=True):
    async with served_in_chunks(api, chunks) as provider:
        return await ask(provider, stream=stream)


@each_api
@plain_and_streamed
async def test_a_request_with_everything_fits_the_sdks_types(api, stream):
    messages = [
        Message("system", "Be brief."),
        Message("user", "Hi", attachments=ATTACHMENTS),
        *foreign_round("a"),
    ]
    output = OutputSchema("Answer", SCHEMA, native=True)
    body = await sent(
        api, *messages, stream=stream, temperature=0.0, max_tokens=9, tools=TOOLS, output_schema=output
    )
    assert fits(body, PARAMETERS[api])
    assert not fits({**body, "tools": [{**body["tools"][0], "unknown": 1}]}, PARAMETERS[api])
    text = json.dumps(body, ensure_ascii=False)
    assert all(part in text for part in ("R0lGODlh", "JVBERi0x", "/a.png", "/b.pdf", "é,1", "Be brief."))
    assert text.count(json.dumps(SCHEMA)) == 2
    assert ("temperature" in body) is (api != "messages")


def shapes(value, path=""):
    """Every path of keys in a request, with the type or role of each object on the way."""
    if isinstance(value, list):
        return set().union(*(shapes(item, path) for item in value))
    if not isinstance(value, dict) or path.endswith(("schema", "parameters", "tool_use].input")):
        return {path}
    tag = value.get("role") or value.get("type") or ""
    return {path}.union(*(shapes(item, f"{path}[{tag}].{name}") for name, item in value.items()))


@each_api
async def test_a_tool_loop_sends_only_fields_that_vendors_were_seen_to_accept(api):
    accepted = set().union(*(shapes(case["request"]) for case in recorded(api)))
    output = OutputSchema("Answer", SCHEMA, native=True)
    body = await sent(
        api,
        Message("system", "Hi"),
        USER,
        *foreign_round("a"),
        tools=TOOLS,
        output_schema=output,
        stream=True,
    )
    body.pop("store", None)
    body.pop("text", None)  # No recorded Responses request has a schema.
    assert shapes(body) <= accepted


@each_api
async def test_every_recorded_tool_call_goes_back_in_a_form_that_fits_the_sdks_types(api):
    for case in recorded(api):
        if case["expect"].get("tool_calls") and case["vendor"] in ("openai", "anthropic"):
            response = await reply(api, case["body"].encode(), stream=case["stream"])
            assert fits(await sent(api, *after(response), tools=TOOLS), PARAMETERS[api]), case["id"]


async def test_only_what_was_set_is_sent():
    message = {"role": "user", "content": "Hi"}
    assert await sent("chat") == {"model": "m", "messages": [message]}
    assert await sent("responses") == {"model": "m", "input": [message], "store": False}
    assert (await sent("messages", temperature=0.5)).keys() == {"model", "messages", "max_tokens"}


@pytest.mark.parametrize(
    ("url", "model", "field"),
    [
        ("https://api.openai.com/v1", "m", "max_completion_tokens"),
        ("https://x.openai.azure.com", "m", "max_completion_tokens"),
        ("https://x.openai.azure.com", "Mistral-large", "max_tokens"),
        (DEEPSEEK, "m", "max_tokens"),
        ("http://127.0.0.1:11434", "gpt-5", "max_tokens"),
        ("http://127.0.0.1", "m", "max_tokens"),
        ("http://127.0.0.1", "gpt-6-luna", "max_completion_tokens"),
    ],
)
async def test_the_output_limit_goes_in_the_field_that_the_vendor_obeys(url, model, field):
    assert (await sent("chat", url=url, model=model, max_tokens=9)).keys() == {"model", "messages", field}


async def test_json_object_is_asked_for_only_where_it_is_all_there_is():
    body = await sent("chat", USER, url=DEEPSEEK, output_schema=OutputSchema("A", SCHEMA))
    assert body["response_format"] == {"type": "json_object"}
    for url, schema in [(DEEPSEEK, {"type": "array"}), (GEMINI, SCHEMA)]:
        assert "response_format" not in await sent(
            "chat", USER, url=url, output_schema=OutputSchema("A", schema)
        )


async def test_extra_body_is_merged_with_our_fields():
    output, extra = OutputSchema("A", SCHEMA, native=True), {"output_config": {"effort": "low"}, "top_k": 1}
    body = await sent("messages", output_schema=output, extra_body=extra)
    assert (body["output_config"].keys(), body["top_k"]) == ({"format", "effort"}, 1)


@pytest.mark.parametrize(
    ("message", "settings", "said"),
    [
        (USER, {"extra_body": {"stream": True}}, "Remove"),
        (USER, {"extra_body": {"x": object()}}, "as JSON"),
        (Message("user", "\ud800"), {}, "as JSON"),
        (
            Message("user", "", attachments=[Document.from_bytes(b"\xff", name="a.txt")]),
            {},
            "a.txt is not UTF-8",
        ),
        (Message("user", "", attachments=ATTACHMENTS), {"url": "https://api.openai.com/v1"}, "by URL"),
    ],
)
async def test_what_cannot_be_sent_is_a_configuration_error(message, settings, said):
    with pytest.raises(ConfigurationError, match=said):
        await sent("chat", message, **settings)


async def test_a_large_attachment_arrives_whole():
    with Server() as server:
        message = Message("user", "Hi", attachments=[Image.from_bytes(b"GIF89a" + bytes(3_000_000))])
        await ask(provider_for("messages", server.url), message)
    assert len(server.requests[0].json["messages"][0]["content"][0]["source"]["data"]) == 4_000_008


@each_api
async def test_an_empty_reply_is_left_out_of_a_correction(api):
    assert "assistant" not in json.dumps(await sent(api, USER, Message("assistant", ""), USER))


async def test_another_vendors_call_ids_are_renamed_with_their_results():
    id = "functions.f:" + "0" * 40
    turns = (await sent("messages", USER, *foreign_round(id), *foreign_round(id)))["messages"]
    calls, results = ([turn["content"][0] for turn in turns[start::2]] for start in (1, 2))
    assert [call["id"] for call in calls] == [result["tool_use_id"] for result in results]
    assert len({call["id"] for call in calls if call["id"].isidentifier()}) == 2
    assert (calls[0]["input"], results[0]["is_error"]) == ({"invalid_arguments": "{oops"}, True)

    _, said, result = (await sent("chat", USER, *foreign_round(id), url="https://api.openai.com/v1"))[
        "messages"
    ]
    assert result == {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Error: bad"}
    assert len(result["tool_call_id"]) <= 40


async def test_anthropic_gets_its_signed_thinking_back_in_order_even_with_no_text():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "Call Ann."},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"who": "Ann"}},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "b", "name": "f", "input": {}},
    ]
    events = [{"type": "content_block_start", "index": i, "content_block": b} for i, b in enumerate(blocks)]
    events[0]["content_block"] = {"type": "thinking", "thinking": "", "signature": ""}
    signature = {
        "type": "content_block_delta",
        "index": 0,
        "delta": {"type": "signature_delta", "signature": "one"},
    }
    response = await reply("messages", *map(sse, [*events, signature, {"type": "message_stop"}]))
    _, said, results = (await sent("messages", *after(response)))["messages"]
    assert said["content"] == blocks
    assert [result["tool_use_id"] for result in results["content"]] == ["a", "b"]

    redacted = replace(
        response, content="Call X.", tool_calls=[replace(c, arguments="{}") for c in response.tool_calls]
    )
    assert "Ann" not in repr(redacted) + json.dumps(await sent("messages", *after(redacted)))


async def test_responses_gets_its_encrypted_reasoning_and_phase_back():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    said, call = build.responses("Wait.", calls=[("a", "f", "{}")]).body["output"]
    items = [{**said, "phase": "commentary"}, {**call, "id": "fc_1"}]
    done = sse({"type": "response.output_item.done", "item": {**reasoning, "encrypted_content": "secret"}})
    end = sse({"type": "response.completed", "response": {"output": [reasoning, *items]}})
    body = await sent("responses", *after(await reply("responses", done, end)))
    result = {"type": "function_call_output", "call_id": "a", "output": "done"}
    assert body["input"][1:] == [{**reasoning, "encrypted_content": "secret"}, *items, result]

    # Nothing is stored, so a bare id would not be found.
    body = await sent("responses", *after(await reply("responses", end)))
    assert body["input"][1:] == [
        {"role": "assistant", "phase": "commentary", "content": "Wait."},
        call,
        result,
    ]


async def test_gemini_gets_its_signature_back_or_the_value_that_skips_it():
    extra = {"google": {"thought_signature": "signed"}}
    fragments = [{"id": "a", "function": {"name": "f", "arguments": "{}"}}, {"extra_content": extra}]
    response = await reply("chat", *(chat_chunk({"tool_calls": [each]}) for each in fragments), sse("[DONE]"))
    messages = (await sent("chat", *after(response), *foreign_round("b"), url=GEMINI))["messages"]
    own, foreign = (messages[i]["tool_calls"][0]["extra_content"]["google"] for i in (1, 3))
    assert (own, foreign) == (extra["google"], {"thought_signature": "skip_thought_signature_validator"})


async def test_deepseek_gets_reasoning_content_on_every_assistant_turn():
    thoughts = [chat_chunk({"reasoning_content": piece}) for piece in ("h", "m")]
    response = await reply("chat", *build.chat_stream(thoughts, calls=[("a", "f", "{}")]).parts)
    history = [USER, Message("assistant", "Earlier."), *after(response), *foreign_round("b")]
    messages = (await sent("chat", *history, url=DEEPSEEK, tools=TOOLS))["messages"]
    assert [m["reasoning_content"] for m in messages if m["role"] == "assistant"] == ["", "hm", ""]


async def test_openrouter_gets_its_reasoning_details_back_whole():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "index": 0, "data": "x"},
    )
    details = [
        {**text, "text": "h", "signature": ""},
        {**text, "text": "m"},
        {**text, "signature": "s"},
        sealed,
    ]
    chunks = [chat_chunk({"reasoning_details": [detail]}) for detail in details]
    response = await reply("chat", *build.chat_stream(chunks, calls=[("a", "f", "{}")]).parts)
    said = (await sent("chat", *after(response)))["messages"][1]
    assert said["reasoning_details"] == [{**text, "text": "hm", "signature": "s"}, sealed]


@pytest.mark.parametrize("kind", [AnthropicProvider, GoogleProvider, BedrockProvider])
def test_a_blank_prompt_is_still_the_users_turn(kind):
    @ai_service
    class Chat(Protocol):
        @operation("{{ text }}")
        def say(self, history: History, text: str) -> str: ...

    with TramaiEngine(kind(api_key="key", base_url="http://127.0.0.1:9"), model="m") as engine:
        body = engine.preview(
            engine.create(Chat).say, [Message("user", "Hi"), Message("assistant", "Yes?")], ""
        ).body
    turns = body.get("messages") or body["contents"]
    assert [each["role"] for each in turns[::2]] == ["user", "user"]
