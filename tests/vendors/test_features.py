"""Reasoning, prompt caching, citations, paused turns and files in tool results."""

import json
from collections.abc import AsyncIterator
from typing import Protocol

import pytest

from tests.providers.test_requests import PARAMETERS, TOOLS, fits
from tests.support.providers import ask, each_api, recorded, request, served_in_chunks
from tests.support.server import chat, chat_chunk, chat_stream, error, messages, messages_stream, sse
from tests.support.services import Desk, collect
from tests.support.vendors import Vendor, with_fields
from tramai import (
    ApprovalRequired,
    CallEvent,
    Citation,
    ConfigurationError,
    Document,
    Image,
    InMemoryResponseCache,
    Message,
    ProviderRegistry,
    Reasoning,
    Redactor,
    Token,
    ToolCall,
    TramaiEngine,
    TruncatedOutputError,
    ai_service,
    operation,
    resume,
    tool,
    with_options,
)

VENDORS = {"chat": "azure", "responses": "openai", "messages": "anthropic"}
ADAPTIVE = {"type": "adaptive"}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "rain"}}


@ai_service
class Agent(Protocol):
    @operation("{{ text }}")
    def events(self, text: str) -> AsyncIterator[CallEvent[str]]: ...


async def sent(name, *said, **settings):
    vendor = Vendor(name)
    await ask(vendor.provider, *said, **settings)
    (body,) = vendor.bodies
    if api := next((api for api in VENDORS if VENDORS[api] == name), None):
        assert fits(body, PARAMETERS[api])
    return body


@pytest.mark.parametrize(
    ("name", "model", "level", "fields"),
    [
        ("openai", "gpt-6-luna", "none", {"reasoning": {"effort": "none"}}),
        ("openai", "gpt-6.3-astra", "none", {"reasoning": {"effort": "low"}}),
        ("openai", "gpt-6.2-sol", "none", {"reasoning": {"effort": "low"}}),
        ("openai", "gpt-5-mini", "none", {"reasoning": {"effort": "minimal"}}),
        ("openai", "gpt-4.1-mini", "high", {}),
        ("azure", "gpt-5.6-sol", "high", {"reasoning_effort": "high"}),
        ("gemini", "gemini-3.8-flash", "none", {"reasoning_effort": "low"}),
        ("deepseek", "deepseek-flash", "medium", {"reasoning_effort": "high"}),
        ("groq", "openai/gpt-oss-120b", "none", {"reasoning_effort": "low"}),
        ("groq", "qwen/qwen3-32b", "high", {"reasoning_effort": "default"}),
        ("groq", "qwen/qwen3.8-27b", "high", {"reasoning_effort": "high"}),
        ("groq", "llama-3.3-70b-versatile", "high", {}),
        ("openrouter", "anthropic/claude-sonnet-4.6", "low", {"reasoning": {"effort": "low"}}),
        ("mistral", "mistral-small-latest", "medium", {"reasoning_effort": "high"}),
        ("anthropic", "claude-sonnet-4-6", "low", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("anthropic", "claude-opus-5-6", "none", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("anthropic", "claude-sonnet-5-6", "none", {"thinking": {"type": "between_tools"}}),
        ("anthropic", "claude-haiku-5-5", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic", "claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic", "claude-3-5-haiku-latest", "low", {}),
    ],
)
async def test_reasoning_is_the_nearest_level_that_a_model_takes(name, model, level, fields):
    body = await sent(name, model=model, reasoning=level)
    assert {
        k: v for k, v in body.items() if k.startswith(("reasoning", "thinking", "output_config"))
    } == fields


@pytest.mark.parametrize(
    ("limit", "sent_limit", "budget"), [(None, 32_000, 24_000), (2000, 2000, 1500), (500, 500, None)]
)
async def test_a_thinking_budget_fits_a_limit_that_is_never_raised(limit, sent_limit, budget):
    body = await sent("anthropic", model="claude-haiku-4-5-20251001", reasoning="high", max_tokens=limit)
    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (sent_limit, budget)


async def test_a_summary_is_asked_for_only_where_it_is_shown_and_the_model_reasons():
    assert (await sent("openai", model="gpt-6-luna", show_reasoning=True))["reasoning"] == {"summary": "auto"}
    assert "reasoning" not in await sent("openai", model="gpt-4.1", show_reasoning=True)
    body = await sent("anthropic", model="claude-sonnet-5-6", show_reasoning=True)
    assert body["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert "thinking" not in await sent("anthropic", model="claude-sonnet-4-6", show_reasoning=True)


async def test_reasoning_is_checked_and_counts_in_the_cache_key():
    vendor = Vendor("openai")
    async with vendor.desk("gpt-6-luna", cache=InMemoryResponseCache()) as desk:
        for level in (None, "low", "high", "low", None):
            await with_options(desk, cacheable=True, reasoning=level).ask("?")
        with pytest.raises(ConfigurationError, match='"medium"'):
            with_options(desk, reasoning=True)
    assert len(vendor.requests) == 3


@pytest.mark.parametrize(
    ("name", "model"), [("anthropic", "claude-sonnet-4-6"), ("openrouter", "anthropic/claude")]
)
async def test_prompt_cache_marks_the_system_prompt_the_history_and_a_loops_last_result(name, model):
    said = [
        Message(role, text)
        for role, text in zip(["system", "user", "assistant", "user"], "SABP", strict=True)
    ]
    loop = [
        Message("assistant", "", tool_calls=[ToolCall("a", "f", "{}")]),
        Message("tool", "R", tool_call_id="a"),
    ]

    async def marked(*said, **settings):
        blocks = []
        body = await sent(name, *said, model=model, tools=TOOLS, **settings)
        json.loads(json.dumps(body), object_hook=lambda block: blocks.append(block) or block)
        return {block.get("text") or block["content"] for block in blocks if "cache_control" in block}

    assert await marked(*said) == set()
    assert await marked(*said, prompt_cache=True) == {"S", "B"}
    assert await marked(*said, *loop, prompt_cache=True) == {"S", "B", "R"}


async def test_a_vendor_that_caches_by_itself_gets_no_marks():
    assert await sent("openai", prompt_cache=True) == await sent("openai")


@each_api
async def test_a_file_in_a_tools_result_reaches_the_model(api):
    files = [Image.from_bytes(b"GIF89a"), Document.from_bytes(b"a,b", name="t.csv")]
    calls = Message("assistant", "", tool_calls=[ToolCall(id, "f", "{}") for id in "ab"])
    results = Message("tool", "", tool_call_id="a", attachments=files), Message("tool", "2", tool_call_id="b")
    body = await sent(VENDORS[api], Message("user", "?"), calls, *results)
    assert "R0lGODlh" in json.dumps(body) and "a,b" in json.dumps(body)
    if api == "chat":
        assert [each["role"] for each in body["messages"]] == ["user", "assistant", "tool", "tool", "user"]


def events_of(case):
    lines = [
        line[5:] for line in case["body"].splitlines() if line.startswith("data:") and "[DONE]" not in line
    ]
    return [json.loads(line) for line in lines]


def reasoning_in(event, commentary):
    delta = ((event.get("choices") or [event])[0]).get("delta")
    if isinstance(delta, dict):
        return delta.get("reasoning_content") or delta.get("reasoning") or delta.get("thinking") or ""
    if (event.get("item") or {}).get("phase") == "commentary":
        commentary.add(event["item"]["id"])
    return (delta or "") if "reasoning" in event.get("type", "") or event.get("item_id") in commentary else ""


@each_api
async def test_real_streams_give_their_reasoning_only_when_it_is_asked_for(api):
    with_reasoning = 0
    for case in recorded(api):
        if not case["stream"] or "error" in case["expect"]:
            continue
        commentary = set()
        expected = "".join(reasoning_in(event, commentary) for event in events_of(case))
        with_reasoning += bool(expected)
        for show in (True, False):
            async with served_in_chunks(api, [case["body"].encode()]) as provider:
                *pieces, response = await collect(provider.stream(request(show_reasoning=show)))
            shown = "".join(each.text for each in pieces if isinstance(each, Reasoning))
            assert shown == (expected if show else ""), case["id"]
            assert "".join(each for each in pieces if isinstance(each, str)) == response.content
    assert with_reasoning


@each_api
async def test_real_replies_give_their_citations_id_and_model(api):
    cited = 0
    for case in recorded(api):
        if "error" in case["expect"]:
            continue
        async with served_in_chunks(api, [case["body"].encode()]) as provider:
            response = await ask(provider, stream=case["stream"])
        sources = []
        for body in events_of(case) if case["stream"] else [case["body"]]:
            text = body if isinstance(body, str) else json.dumps(body)
            json.loads(text, object_hook=lambda each, sources=sources: sources.append(each) or each)
        sources = [
            s.get("url_citation", s)
            for s in sources
            if str(s.get("type")).endswith(("_citation", "_location"))
        ]
        assert {(c.url, c.title) for c in response.citations} == {
            (each.get("url"), each.get("title") or each.get("filename") or None) for each in sources
        }, case["id"]
        assert response.model in case["body"] and (response.request_id or "") in case["body"], case["id"]
        cited += bool(sources)
    assert cited


async def test_reasoning_and_text_come_in_their_order_and_a_think_block_is_reasoning():
    pieces = ["<think>Hm", "m.</th", "ink>\nA", chat_chunk({"reasoning": "So."}), "B"]
    async with Vendor("compatible", [chat_stream(pieces)]).desk(service=Agent) as agent:
        *events, _ = await collect(agent.events("?"))
    assert events == [Reasoning("Hm"), Reasoning("m."), Token("A"), Reasoning("So."), Token("B")]


async def test_a_report_has_the_vendors_id_and_model_and_redacted_citations():
    reply = with_fields(chat("Yes."), model="m-2026")
    source = {"url": "https://example.com", "title": "T", "content": "Call 555-0100."}
    reply.body["choices"][0]["message"]["annotations"] = [{"url_citation": source}] * 2
    reply.headers = {"X-Request-Id": "req_1"}
    async with Vendor("openrouter", [reply]).desk(
        interceptors=[Redactor(r"555-\d{4}", replacement="#")]
    ) as desk:
        report = (await desk.reported("?")).report
    assert (report.request_id, report.model) == ("req_1", "m-2026")
    assert report.citations == [Citation("https://example.com", "T", "Call #.")]


def paused(text):
    def reply(request):
        if request.json.get("stream"):
            start = sse({"type": "content_block_start", "index": 1, "content_block": SEARCH})
            return messages_stream([text, start], finish="pause_turn")
        whole = messages(text, finish="pause_turn")
        whole.body["content"].append(SEARCH)
        return whole

    return reply


async def test_a_paused_turn_is_sent_back_and_its_parts_are_one_answer():
    vendor = Vendor("anthropic", [paused("Rain, "), paused(""), "then sun."] * 3)
    async with TramaiEngine(vendor.provider, model="m") as engine:
        result = await engine.create(Desk).reported("?")
        assert await collect(engine.create(Desk).stream("?")) == ["Rain, ", "then sun."]
        *tokens, finished = await collect(engine.create(Agent).events("?"))
    assert result.value == finished.value == "Rain, then sun." and result.report.usage.total_tokens == 45
    assert tokens == [Token("Rain, "), Token("then sun.")]
    assert [each.content for each in result.report.messages] == ["?", "Rain, then sun."]
    for body in vendor.bodies[2::3]:
        assert body["messages"][-1]["content"] == [{"type": "text", "text": "Rain, "}, SEARCH, SEARCH]


async def test_a_typed_answer_is_read_from_the_part_after_the_pause():
    async with Vendor(
        "anthropic", [paused("I will search {x}."), '{"name": "Ada", "age": 36}']
    ).desk() as desk:
        assert (await desk.person("?")).age == 36


async def test_pauses_count_as_rounds():
    vendor = Vendor("anthropic", [paused("More.")])
    async with vendor.desk() as desk:
        with pytest.raises(TruncatedOutputError, match="max_tool_rounds"):
            await with_options(desk, max_tool_rounds=2).ask("?")
    assert len(vendor.requests) == 3


async def test_a_fallback_after_a_pause_answers_afresh():
    first, spare = Vendor("anthropic", [paused("Rain, "), error(500)]), Vendor("groq", ["Sun."])
    registry = ProviderRegistry({"a": first.provider, "b": spare.provider})
    async with TramaiEngine(registry, model=["a:m", "b:m"]) as engine:
        assert await with_options(engine.create(Desk), provider_retries=0).ask("?") == "Sun."
    assert [each["role"] for each in spare.bodies[0]["messages"]] == ["user"]


async def test_a_turn_that_the_vendor_paused_can_also_wait_for_approval():
    @tool(needs_approval=True)
    def warn() -> str:
        """Warn of rain."""
        return "Warned."

    vendor = Vendor("anthropic", [paused("Looking."), messages(calls=[("a", "warn", "{}")]), "Done."])
    async with vendor.desk() as desk:
        method = with_options(desk, tools=[warn]).ask
        with pytest.raises(ApprovalRequired) as caught:
            await method("?")
        assert await resume(method, caught.value.state, {"a": True}) == "Done."
    said = vendor.bodies[-1]["messages"][1]["content"]
    assert [block["type"] for block in said] == ["text", "server_tool_use", "tool_use"]


async def test_every_part_of_a_paused_turn_passes_the_interceptors():
    vendor = Vendor("anthropic", [paused("Call 555-0100, "), "or 555-0199."] * 2)
    async with vendor.desk(interceptors=[Redactor(r"555-\d{4}", replacement="#")]) as desk:
        assert await desk.ask("?") == "".join(await collect(desk.stream("?"))) == "Call #, or #."
    assert "555-" not in json.dumps(vendor.bodies)
