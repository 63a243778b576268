"""Bedrock's Converse. Credentials are dummies in the environment, so botocore never looks further."""

import contextlib
import itertools
import json
import os

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support import server as servers
from tests.support.cloud_replies import check_converse, check_gemini, converse, delta, ending, frame, gemini
from tests.support.providers import KEY, ask, provider_for
from tests.support.server import Reply, Server
from tests.support.services import Desk, Person, ask_by, collect
from tramai import (
    ConfigurationError,
    ContextWindowError,
    Document,
    Image,
    Message,
    ProviderError,
    ProviderRegistry,
    RefusalError,
    ToolCall,
    TramaiEngine,
    with_options,
)
from tramai.providers import BedrockProvider, GoogleProvider
from tramai.testing import block_real_providers

CLAUDE = "us.anthropic.claude-sonnet-4-6"
DUMMY = Credentials("AKIDEXAMPLE12345", "dummy-secret-key-1234567890", "dummy-session-token-1234567890")


@pytest.fixture(autouse=True)
def aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", DUMMY.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", DUMMY.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", DUMMY.token)


@contextlib.asynccontextmanager
async def desk_at(server, model=CLAUDE, api_key=KEY, **options):
    provider = BedrockProvider(api_key=api_key, base_url=server.url, region="eu-west-1")
    async with TramaiEngine(provider, model=model) as engine:
        yield with_options(engine.create(Desk), provider_retries=0, **options)


async def sent(*messages, model=CLAUDE, **settings):
    with Server(Reply(converse("ok"))) as server:
        async with contextlib.aclosing(BedrockProvider(api_key=KEY, base_url=server.url)) as provider:
            await ask(provider, *messages, model=model, **settings)
    return check_converse(server.requests[0].json)


async def test_a_key_goes_as_bearer_and_the_model_is_encoded_in_the_path():
    with Server([Reply(converse("One")), Reply(parts=[delta(text="Two"), ending()])]) as server:
        async with desk_at(server, "arn:a/b-v1:0") as desk:
            assert [await ask_by(kind, desk) for kind in ("async", "stream")] == ["One", "Two"]
    assert [each.path for each in server.requests] == [
        f"/model/arn%3Aa%2Fb-v1%3A0/converse{end}" for end in ("", "-stream")
    ]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_with_no_key_the_request_is_signed_and_its_token_stays_out_of_errors():
    with Server(Reply({"message": f"Canonical string: {DUMMY.token}"}, 403)) as server:
        async with desk_at(server, "m-v1:0", api_key=None) as desk:
            with pytest.raises(ProviderError, match=r"string: \[redacted\]"):
                await desk.ask("Hi")
    [got] = server.requests
    signed = {name: got.headers[name] for name in ("content-type", "x-amz-date", "x-amz-security-token")}
    again, auth = (
        AWSRequest("POST", server.url + got.path, signed, got.body),
        SigV4Auth(DUMMY, "bedrock", "eu-west-1"),
    )
    again.context["timestamp"] = signed["x-amz-date"]
    signature = auth.signature(auth.string_to_sign(again, auth.canonical_request(again)), again)
    assert got.headers["authorization"].endswith(f"Signature={signature}")


async def test_missing_credentials_or_a_missing_region_name_the_fix(monkeypatch):
    with pytest.raises(ConfigurationError, match="AWS_REGION"):
        TramaiEngine(model="bedrock:m").create(Desk)
    with pytest.raises(ConfigurationError, match="us-east-1"):
        BedrockProvider(region="example.com/")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with Server() as server:
        async with desk_at(server, api_key=None) as desk:
            with pytest.raises(ConfigurationError, match="no credentials"):
                await desk.ask("Hi")
    assert server.requests == []


async def test_the_prefix_takes_its_key_and_address_from_the_environment(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    assert BedrockProvider().endpoint == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    with Server(Reply(converse("ok"))) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
        for source in (None, BedrockProvider(base_url=server.url)):
            async with TramaiEngine(source, model="bedrock:m-v1:0") as engine:
                await engine.create(Desk).ask("Hi")
    assert [each.headers["authorization"].split()[0] for each in server.requests] == [
        "Bearer",
        "AWS4-HMAC-SHA256",
    ]


async def test_the_guard_stops_a_request_before_credentials_are_looked_for(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: pytest.fail("it looked"))
    with Server() as server, pytest.raises(AssertionError, match="real provider"), block_real_providers():
        async with desk_at(server, api_key=None) as desk:
            await desk.ask("Hi")


def find(order: int) -> str:
    """Look it up."""
    return f"Order {order} has shipped."


async def test_signed_reasoning_from_a_stream_goes_back_before_its_call():
    start = {"contentBlockIndex": 1, "start": {"toolUse": {"name": "find", "toolUseId": "t1"}}}
    thinking = [
        delta(reasoningContent=each) for each in ({"text": "Let "}, {"text": "me"}, {"signature": "sig"})
    ]
    call = [
        frame("contentBlockStart", start),
        *(delta(1, toolUse={"input": each}) for each in ('{"order"', ": 7}")),
    ]
    replies = [
        Reply(parts=[*thinking, *call, ending("tool_use")]),
        Reply(parts=[delta(text="Done."), ending()]),
    ]
    with Server(replies) as server:
        async with desk_at(
            server,
            tools=[find],
            extra_body={"bedrock": {"toolConfig": {"tools": [{"systemTool": {"name": "s"}}]}}},
        ) as desk:
            assert await collect(desk.stream("Hi")) == ["Done."]
    body = check_converse(server.requests[1].json)
    assert body["messages"][1]["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Let me", "signature": "sig"}}},
        {"toolUse": {"toolUseId": "t1", "name": "find", "input": {"order": 7}}},
    ]
    assert [next(iter(each)) for each in body["toolConfig"]["tools"]] == ["toolSpec", "systemTool"]


async def test_history_and_attachments_are_fitted_to_bedrocks_rules():
    pdf, png = Document.from_bytes(b"%PDF-1.4", name="my  é.v2.pdf"), Image.from_bytes(b"\x89PNG\r\n\x1a\n")
    messages = [
        Message("system", "Be brief."),
        Message("assistant", " ", tool_calls=[ToolCall("a b" * 40, "gone", "")]),
        Message("tool", "", tool_call_id="a b" * 40, is_error=True, attachments=[png]),
        Message("assistant", "Well?"),
        Message("user", "", attachments=[pdf, pdf]),
    ]
    body = await sent(*messages, prompt_cache=True)
    assert [each["document"]["name"] for each in body["messages"][-1]["content"][:2]] == [
        "my v2 pdf (1)",
        "my v2 pdf (2)",
    ]
    assert body["toolConfig"]["tools"][0]["toolSpec"]["name"] == "gone"
    assert json.dumps(body).count("cachePoint") == 2
    assert "cachePoint" not in json.dumps(await sent(*messages, prompt_cache=True, model="meta.llama4"))
    with pytest.raises(ConfigurationError, match="from_bytes"):
        await sent(Message("user", "Hi", attachments=[Image.from_url("https://example.com/a.png")]))


@pytest.mark.parametrize(
    ("model", "native"),
    [(CLAUDE, True), ("anthropic.claude-opus-4-1-20250805-v1:0", False), ("amazon.nova-pro-v1:0", False)],
)
async def test_the_schema_is_native_where_the_model_takes_one(model, native):
    with Server(Reply(converse('{"name": "Ada", "age": 36}'))) as server:
        async with desk_at(server, model) as desk:
            assert await desk.person("Who?") == Person(name="Ada", age=36)
    body = check_converse(server.requests[0].json)
    assert ("outputConfig" in body, "system" in body) == (native, not native)


async def test_reasoning_is_asked_for_in_each_models_own_way():
    claude = await sent(reasoning="high", temperature=0.2)
    assert claude["additionalModelRequestFields"] == {
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
    }
    assert claude["inferenceConfig"] == {"maxTokens": 32_000}
    assert (await sent(model="openai.gpt-oss-120b-1:0", reasoning="none"))["outputConfig"] == {
        "effort": "low"
    }
    assert list(await sent(model="meta.llama4", reasoning="high")) == ["messages"]


@pytest.mark.parametrize(
    ("last", "retryable", "words"),
    [
        (frame("throttlingException", {"message": "Slow down."}), True, "Slow down"),
        (frame("modelStreamErrorException", {"message": "Lost."}), True, "Lost"),
        (frame("validationException", {"message": "Bad."}), False, "Bad"),
        (delta(text="x").replace(b'"x"', b'"y"') + ending(), True, "damaged frame"),
        (b"\xff" * 40, True, "damaged frame"),
        (ending("malformed_tool_use"), True, "malformed_tool_use"),
    ],
    ids=range(6),
)
async def test_a_failure_in_mid_stream_follows_the_text_before_it(last, retryable, words):
    with Server(Reply(parts=[delta(text="Half") + last])) as server:
        async with desk_at(server) as desk, desk.stream("Hi") as stream:
            assert await anext(stream) == "Half"
            with pytest.raises(ProviderError, match=words) as caught:
                await anext(stream)
    assert (caught.value.retryable, stream.report.usage.input_tokens > 0) == (retryable, True)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(converse("No.", stop="guardrail_intervened")), RefusalError),
        (Reply({"message": "Input is too long."}, 400), ContextWindowError),
    ],
)
async def test_a_guardrail_and_a_full_context_have_their_own_errors(reply, error):
    with Server(reply) as server:
        async with desk_at(server) as desk:
            with pytest.raises(error):
                await desk.ask("Hi")


async def test_bedrocks_ids_are_priced_unless_a_fee_is_unknown():
    with Server([Reply(converse("a")), Reply(converse("a", serviceTier={"type": "priority"}))]) as server:
        async with desk_at(server) as desk:
            first, second = [(await desk.reported("Hi")).report.cost for _ in range(2)]
    assert (0 < first < 0.001, second) == (True, None)


CALLS = {
    "chat": {
        "choices": [
            {
                "message": {
                    "tool_calls": [{"id": "c|1", "function": {"name": "find", "arguments": '{"order": 7}'}}]
                },
                "finish_reason": "tool_calls",
            }
        ]
    },
    "responses": {
        "status": "completed",
        "output": [
            {"type": "reasoning", "encrypted_content": "OWN"},
            {"type": "function_call", "call_id": "c" * 70, "name": "find", "arguments": '{"order": 7}'},
        ],
    },
    "messages": {
        "stop_reason": "tool_use",
        "content": [
            {"type": "thinking", "thinking": "", "signature": "OWN"},
            {"type": "tool_use", "id": "t1", "name": "find", "input": {"order": 7}},
        ],
    },
    "gemini": gemini({"functionCall": {"name": "find", "args": {"order": 7}}, "thoughtSignature": "OWN="}),
    "converse": converse(
        {"reasoningContent": {"redactedContent": "OWN="}},
        {"toolUse": {"toolUseId": "t.1:a", "name": "find", "input": {"order": 7}}},
        stop="tool_use",
    ),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(CALLS, 2)))
async def test_a_tool_loop_moves_between_any_two_formats(first, second):
    def provider(api, url):
        kind = {"gemini": GoogleProvider, "converse": BedrockProvider}.get(api)
        return kind(api_key=KEY, base_url=url) if kind else provider_for(api, url)

    done = {"gemini": Reply(gemini("Done.")), "converse": Reply(converse("Done."))}.get(second, "Done.")
    with Server([Reply(CALLS[first]), servers.error(503)]) as one, Server(done) as two:
        registry = ProviderRegistry({"a": provider(first, one.url), "b": provider(second, two.url)})
        async with TramaiEngine(registry, model=["a:m", "b:m"]) as engine:
            assert (
                await with_options(engine.create(Desk), tools=[find], provider_retries=0).ask("Hi") == "Done."
            )
    [taken_over] = two.requests
    {"gemini": check_gemini, "converse": check_converse}.get(second, len)(taken_over.json)
    assert b"Order 7 has shipped." in taken_over.body
    assert (b"OWN" in one.requests[1].body, b"OWN" in taken_over.body) == (first != "chat", False)


@pytest.mark.parametrize("own_key", [None, False])
async def test_a_tenants_key_goes_in_place_of_a_signature_or_the_operators_key(own_key):
    with Server([Reply(converse("ok")), Reply(gemini("ok"))]) as server:
        async with desk_at(server, api_key=own_key, api_keys={"bedrock": KEY}) as desk:
            await desk.ask("Hi")
        async with TramaiEngine(GoogleProvider(api_key="operator", base_url=server.url), model="m") as engine:
            await with_options(engine.create(Desk), api_keys={"google": KEY}).ask("Hi")
    amazon, google = (each.headers for each in server.requests)
    assert (amazon["authorization"], "x-amz-security-token" in amazon) == (f"Bearer {KEY}", False)
    assert (google["x-goog-api-key"], "authorization" in google) == (KEY, False)


async def test_cache_points_are_given_up_where_they_are_denied():
    denied = Reply({"message": "Unsupported model, or your request did not allow prompt caching."}, 403)
    messages = [Message("system", "Be brief."), Message("user", "Hi")]
    with Server([denied, Reply(converse("ok"))]) as server:
        async with contextlib.aclosing(BedrockProvider(api_key=KEY, base_url=server.url)) as provider:
            await ask(provider, *messages, model="arn:application-inference-profile/a", prompt_cache=True)
    assert ["cachePoint" in json.dumps(each.json) for each in server.requests] == [True, False]
