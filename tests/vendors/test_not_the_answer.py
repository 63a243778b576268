"""What a reply holds beside its answer, and the endings that give none."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import server as build
from tests.support.providers import KEY, plain_and_streamed
from tests.support.server import Reply, Server, chat, chat_stream, error, messages, responses, sse
from tests.support.services import Desk, ask_by, collect
from tests.support.vendors import Vendor, with_fields
from tramai import (
    ContextWindowError,
    ProviderError,
    RefusalError,
    TramaiEngine,
    TruncatedOutputError,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.providers.think import ThinkFilter, strip_think


async def ask(vendor, stream=False, **options):
    async with vendor.desk() as desk:
        return await ask_by(
            "stream" if stream else "async", with_options(desk, provider_retries=0, **options)
        )


def ending(word):
    return lambda request: build.answer(request, "The dose is 1", finish=word)


def look_up() -> int:
    """Look it up."""
    return 42


@plain_and_streamed
@pytest.mark.parametrize("name", ["compatible", "anthropic", "openai"])
async def test_only_a_reason_known_to_be_good_gives_an_answer(name, stream):
    for word in ("content_filtered", "guardrail_intervened", "PROHIBITED_CONTENT"):
        with pytest.raises(RefusalError, match=word.lower()):
            await ask(Vendor(name, [ending(word)]), stream)
    for word in ("time_limit", "error", "tool_calls", "tool_use"):
        with pytest.raises(ProviderError, match=word) as caught:
            await ask(Vendor(name, [ending(word)]), stream)
        assert caught.value.report.usage.total_tokens == 15
    for word in ("stop_sequence", "eos") if name != "openai" else ():
        assert await ask(Vendor(name, [ending(word)]), stream) == "The dose is 1"


@plain_and_streamed
async def test_a_call_in_a_second_choice_is_run(stream):
    call = {"index": 0, "id": "a", "function": {"name": "look_up", "arguments": "{}"}}
    said = [{"content": "One moment."}, {"tool_calls": [call]}]
    key = "delta" if stream else "message"
    body = {
        "choices": [{"index": n, key: each, "finish_reason": "tool_calls"} for n, each in enumerate(said)]
    }
    vendor = Vendor("compatible", [Reply(parts=[sse(body), sse("[DONE]")]) if stream else Reply(body), "42."])
    assert await ask(vendor, stream, tools=[look_up]) == ("One moment.\n\n42." if stream else "42.")


@pytest.mark.parametrize(
    ("first", "second"), [("A.", "B."), ("A.\n", "B."), ("A.\n", "\nB."), ("A.\n\n", "B.")]
)
async def test_one_blank_line_stands_between_rounds(first, second):
    vendor = Vendor("compatible", [chat_stream([first], calls=[("a", "look_up", "{}")]), second])
    assert await ask(vendor, True, tools=[look_up]) == "A.\n\nB."


async def test_commentary_beside_a_final_answer_is_left_out():
    reply = responses("It is paid.")
    reply.body["output"].insert(0, responses("Let me see.").body["output"][0] | {"phase": "commentary"})
    assert await ask(Vendor("openai", [reply])) == "It is paid."


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Lyon? No.\n</think>\n\nParis", "Paris"),
        ("Lyon? No.\r\n</think>\r\nParis", "Paris"),
        ("</think>\nParis", "Paris"),
        ("End it with </think> and go on.", None),
        ("Write:\n<think>\n...\n</think>\nlike so.", None),
    ],
)
async def test_a_closing_tag_alone_on_its_line_ends_the_reasoning(text, answer):
    assert await ask(Vendor("compatible", [text])) == (answer or text)
    assert await ask(Vendor("compatible", [text]), stream=True) == (answer or text)


async def test_a_stream_that_yielded_reasoning_raises_and_the_next_holds_it_back():
    vendor = Vendor("compatible", [chat_stream(["Lyon? ", "No.\n</th", "ink>\n", "Par", "is"])])
    async with vendor.desk() as desk:
        with pytest.raises(ProviderError, match="was reasoning"):
            await collect(desk.stream("?"))
        assert await collect(desk.stream("?")) == ["Par", "is"]
        vendor.replies = [chat_stream(["Ro", "me"])]
        assert [await collect(desk.stream("?")) for _ in range(2)] == [["Rome"], ["Ro", "me"]]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(["<think>", "</think>", "\n</think>\n", "</th", "ink>", " ", "\n", "a"])))
def test_a_filter_that_expects_a_closing_tag_never_gives_reasoning(pieces):
    think = ThinkFilter(expects_bare_close=True)
    assert strip_think("".join(pieces)).startswith("".join(map(think.feed, pieces)))


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("azure", error(400, "Filtered for violence.", code="content_filter")),
        ("openai", Reply({"status": "failed", "error": {"code": "bio_policy", "message": "violence"}})),
        ("anthropic", error(400, "Output blocked by content filtering policy: violence")),
        ("openrouter", error(403, "Flagged.", code=403, metadata={"reasons": ["violence"]})),
    ],
)
async def test_a_filters_error_is_both_a_refusal_and_a_provider_error(name, reply):
    with pytest.raises(RefusalError, match="violence") as caught:
        await ask(Vendor(name, [reply]))
    assert isinstance(caught.value, ProviderError) and not caught.value.retryable


async def test_claudes_refusal_gives_its_reason():
    reply = with_fields(messages(finish="refusal"), stop_details={"category": "cyber", "explanation": None})
    with pytest.raises(RefusalError, match="cyber"):
        await ask(Vendor("anthropic", [reply]))


@plain_and_streamed
@pytest.mark.parametrize(
    ("word", "cause"), [("model_context_window_exceeded", "context"), ("compaction", "paused")]
)
async def test_a_reply_cut_for_another_cause_does_not_blame_max_tokens(word, cause, stream):
    with pytest.raises(TruncatedOutputError, match=cause) as caught:
        await ask(Vendor("anthropic", [ending(word)]), stream)
    assert "max_tokens" not in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Too long.", code="context_length_exceeded"),
        error(400, "This model's maximum context length is 8192 tokens."),
        error(413, "Please reduce the length of the messages or completion."),
        error(400, "Provider returned error", metadata={"raw": "prompt is too long: 300000 tokens"}),
        Reply([{"error": {"code": 400, "message": "The input token count (9) exceeds the maximum."}}], 400),
        Reply({"message": "Input is too long for requested model."}, 400),
        error(400, "request exceeds the available context size", type="exceed_context_size_error"),
        error(200, "Your input exceeds the context window of this model."),
    ],
)
async def test_each_vendors_way_to_refuse_a_long_prompt_is_a_context_window_error(reply):
    vendor = Vendor("compatible", [reply])
    async with vendor.desk() as desk:
        with pytest.raises(ContextWindowError):
            await desk.ask("?")
    assert len(vendor.requests) == 1


async def test_a_404_shows_its_path_and_no_query():
    with Server([Reply("<html>" * 500, 404)]) as server:
        provider = OpenAIProvider(base_url=f"{server.url}/v1/chat/completions?team=a")
        async with TramaiEngine(provider, model="m") as engine:
            with pytest.raises(ProviderError, match=r"/v1/chat/completions/chat/completions\.$"):
                await engine.create(Desk).ask("?")


async def test_a_key_in_an_errors_code_or_in_a_header_of_the_users_is_masked():
    key, gateway = KEY.upper(), "Gateway-0123456789"
    with Server([error(401, f"Bad {gateway}", code=key)]) as server:
        provider = OpenAIProvider(base_url=server.url, api_key=key, headers={"X-Gateway-Key": gateway})
        async with TramaiEngine(provider, model="m") as engine:
            with pytest.raises(ProviderError) as caught:
                await engine.create(Desk).ask("?")
    assert KEY not in str(caught.value).lower() and gateway not in str(caught.value)


async def test_a_missing_reason_is_good():
    reply = chat("Whole.")
    reply.body["choices"][0]["finish_reason"] = None
    assert await ask(Vendor("compatible", [reply])) == "Whole."


@plain_and_streamed
@pytest.mark.parametrize("kind", ["mcp_approval_request", "custom_tool_call", "computer_call"])
async def test_the_preamble_of_a_call_that_nobody_runs_is_not_the_answer(kind, stream):
    reply = responses("One moment.")
    reply.body["output"].append({"type": kind, "id": "a", "name": "look_up"})
    if stream:
        reply = Reply(parts=[sse({"type": "response.completed", "response": reply.body})])
    with pytest.raises(ProviderError, match=kind):
        await ask(Vendor("openai", [reply]), stream)
