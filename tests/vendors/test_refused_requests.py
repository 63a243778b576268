"""A request is not lost to a choice of ours, nor to a short wait."""

import datetime
import json
from typing import Protocol

import httpx
import pytest
import respx
from pydantic import BaseModel

from tests.support.providers import ask, plain_and_streamed
from tests.support.server import Reply, Server, error
from tests.support.services import Desk, Recorder, collect
from tests.support.vendors import Vendor
from tramai import (
    Allowance,
    CircuitBreaker,
    ConfigurationError,
    Document,
    Message,
    ProviderError,
    ProviderRegistry,
    RetryPolicy,
    TokenBudget,
    ToolCall,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.resilience.retry import busy_delay
from tramai.testing import block_real_providers

ADA = '{"name": "Ada", "age": 36}'
PDF = Message("user", "Read it.", attachments=[Document.from_bytes(b"%PDF-1")])


def refusing(word, complaint, status=400, text="ok"):
    return lambda request: error(status, complaint) if word in request.body.decode() else text


def now() -> str:
    """The time."""
    return "noon"


class Meeting(BaseModel):
    start: datetime.datetime


@ai_service(extra_body={"anthropic": {"top_k": 1}, "openai": {"seed": 1}})
class Diary(Protocol):
    @operation("{{ text }}")
    async def meeting(self, text: str) -> Meeting: ...

    @operation("{{ text }}", extra_body={"groq": {"seed": 2}})
    async def ask(self, text: str) -> str: ...


@pytest.mark.parametrize(
    ("model", "reasoning", "is_sent"),
    [
        ("gpt-6-luna", None, False),
        ("gpt-6-luna", "none", True),
        ("gpt-6.3-astra", "none", False),
        ("o3", None, False),
        ("gpt-5.4-mini", None, True),
        ("gpt-5.4-mini", "low", False),
        ("gpt-4.1-mini", "high", True),
    ],
)
@pytest.mark.parametrize("name", ["openai", "azure"])
async def test_a_model_that_reasons_gets_no_temperature(name, model, reasoning, is_sent):
    vendor = Vendor(name)
    await ask(vendor.provider, model=model, temperature=0, reasoning=reasoning)
    assert ("temperature" in vendor.bodies[0]) == is_sent


@pytest.mark.parametrize(
    ("name", "word", "complaint", "settings"),
    [
        ("compatible", "stream_options", "body.stream_options: Extra inputs are not permitted", {}),
        ("azure", "temperature", "Unsupported parameter: 'temperature'", {"temperature": 0}),
        ("compatible", "reasoning_effort", '"m" does not support thinking', {"reasoning": "low"}),
        (
            "openai",
            "summary",
            "Verify to generate reasoning summaries",
            {"reasoning": "low", "show_reasoning": True},
        ),
        ("compatible", '"max_tokens', "Use 'max_completion_tokens' instead.", {"max_tokens": 50}),
        ("openrouter", ":5,", "max_output_tokens: integer below minimum value", {"max_tokens": 5}),
    ],
)
async def test_a_refused_field_is_left_out_from_then_on_for_that_model(name, word, complaint, settings):
    vendor = Vendor(name, [refusing(word, complaint)])
    for model in ("m", "m", "other"):
        assert (await ask(vendor.provider, model=model, stream=True, **settings)).content == "ok"
    assert [word in each.body.decode() for each in vendor.requests] == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("complaint", "settings"),
    [
        ("Unknown parameter: store", {}),
        ("Unknown parameter: max_output_tokens", {"max_tokens": 50}),
        ("Unknown parameter: temperature", {"temperature": 0, "extra_body": {"temperature": 1}}),
        ("temperature is above the maximum", {"temperature": 5}),
        ("No such model.", {"temperature": 0}),
    ],
)
async def test_what_is_not_optional_is_never_dropped(complaint, settings):
    vendor = Vendor("openai", [error(400, complaint)])
    with pytest.raises(ProviderError, match=complaint):
        await ask(vendor.provider, **settings)
    assert len(vendor.requests) == 1


async def test_a_field_that_an_error_only_echoes_is_kept():
    def reply(request):
        detail = [{"loc": ["body", "reasoning_effort"], "msg": "Not permitted", "input": request.json}]
        return Reply({"detail": detail}, 422) if "reasoning_effort" in request.json else "ok"

    vendor = Vendor("compatible", [reply])
    await ask(vendor.provider, temperature=0, reasoning="low")
    assert ["temperature" in body for body in vendor.bodies] == [True, True]


async def test_a_change_that_did_not_help_is_not_remembered():
    vendor = Vendor("openai", [error(400, "Bad temperature sensor.")] * 2 + ["ok"])
    with pytest.raises(ProviderError):
        await ask(vendor.provider, temperature=0)
    await ask(vendor.provider, temperature=0)
    assert ["temperature" in body for body in vendor.bodies] == [True, False, True]


@pytest.mark.parametrize("name", ["openai", "anthropic", "compatible"])
async def test_a_refused_schema_goes_in_the_prompt_and_other_schemas_are_still_sent(name):
    refuse = refusing("json_schema", "The compiled grammar is too large.", text=ADA)
    vendor = Vendor(name, [refuse] * 3 + ['{"start": "2026-03-04T09:30:00"}'])
    async with TramaiEngine(vendor.provider, model="m") as engine:
        assert [(await engine.create(Desk).person("?")).age for _ in range(2)] == [36, 36]
        await engine.create(Diary).meeting("?")
    assert ["json_schema" in json.dumps(body) for body in vendor.bodies] == [True, False, False, True]
    assert json.dumps(vendor.bodies[1]).count("JSON Schema") == 1


@pytest.mark.parametrize(
    ("props", "has_format"),
    [
        (Reply({"default_generation_settings": {}}), False),
        (Reply(status=401, headers={"server": "llama.cpp"}), False),
        (Reply(status=404), True),
    ],
)
async def test_llama_server_is_recognised_before_its_grammar_can_invent_a_zone(props, has_format):
    with Server('{"start": "2026-03-04T09:30:00"}') as server:
        server.props = props
        async with TramaiEngine(OpenAIProvider(base_url=f"{server.url}/v1"), model="m") as engine:
            assert (await engine.create(Diary).meeting("?")).start.tzinfo is None
    (request,) = server.requests
    assert ('"format"' in json.dumps(request.json["response_format"])) == has_format


async def test_a_mock_sees_only_the_request_of_its_call():
    url, seen = "http://127.0.0.1/v1", []
    body = {"choices": [{"message": {"content": '{"start": "2026-03-04T09:30:00"}'}}]}

    def reply(request):
        seen.append(request.method)
        return httpx.Response(200, json=body)

    async def meet(**options):
        async with TramaiEngine(OpenAIProvider(base_url=url, **options), model="m") as engine:
            await engine.create(Diary).meeting("?")

    await meet(client=httpx.AsyncClient(transport=httpx.MockTransport(reply)))
    with block_real_providers(), respx.mock(using="httpx") as mock:
        mock.route().mock(side_effect=reply)
        await meet()
    assert seen == ["POST", "POST"]
    with (
        Server("unused") as server,
        pytest.raises(AssertionError, match=r"^1 request"),
        block_real_providers(),
    ):
        url = f"{server.url}/v1"
        with pytest.raises(AssertionError):
            await meet()


async def test_through_a_users_client_the_reply_that_shows_llama_server_is_asked_for_again():
    def reply(request):
        zone = "Z" if '"format"' in json.dumps(request.json["response_format"]) else ""
        text = json.dumps({"start": f"2026-03-04T09:30:00{zone}"})
        return Reply({"choices": [{"message": {"content": text}}]}, headers={"server": "llama.cpp"})

    vendor = Vendor("compatible", [reply])
    async with vendor.desk(service=Diary) as diary:
        assert [(await diary.meeting("?")).start.tzinfo for _ in range(2)] == [None, None]
    assert len(vendor.requests) == 3


async def test_gemini_gets_a_pdf_as_an_image():
    vendor = Vendor("gemini")
    await ask(vendor.provider, PDF)
    assert vendor.bodies[0]["messages"][0]["content"][1]["image_url"]["url"].startswith(
        "data:application/pdf"
    )


async def test_at_azure_only_what_chat_refuses_goes_to_responses():
    def reply(request):
        refused = request.json["model"] == "ours" and "tools" in request.json and "messages" in request.json
        return error(400, "Function tools with reasoning_effort are not supported.") if refused else "ok"

    vendor = Vendor("azure", [reply])
    await ask(vendor.provider, PDF)
    await ask(vendor.provider, extra_body={"tools": [{"type": "web_search"}]})
    async with vendor.desk() as desk:
        for model, tools in [("gpt-4.1", [now]), ("gpt-6-luna", [now]), *[("ours", [now])] * 2, ("ours", [])]:
            await with_options(desk, model=model, tools=tools).ask("?")
    moved = [request.path.endswith("/responses") for request in vendor.requests]
    assert moved == [True, True, False, True, False, True, True, False]


@plain_and_streamed
async def test_mistral_gets_call_ids_of_nine_characters_and_no_stream_options(stream):
    vendor = Vendor("mistral")
    calls = [ToolCall("toolu_01", "f", "{}"), ToolCall("abcDEF123", "f", "{}")]
    results = [Message("tool", "1", tool_call_id=call.id) for call in calls]
    await ask(vendor.provider, Message("assistant", "", tool_calls=calls), *results, stream=stream)
    said, *sent = vendor.bodies[0]["messages"]
    ids = [call["id"] for call in said["tool_calls"]]
    assert ids == [each["tool_call_id"] for each in sent] and ids[1] == "abcDEF123"
    assert ids[0].isalnum() and len(ids[0]) == 9 and "stream_options" not in vendor.bodies[0]


async def test_responses_gets_an_output_limit_of_at_least_16():
    vendor = Vendor("openai")
    await ask(vendor.provider, max_tokens=5)
    assert vendor.bodies[0]["max_output_tokens"] == 16


async def test_a_model_that_thinks_has_room_but_limits_hold_as_before():
    vendor = Vendor("anthropic")
    async with vendor.desk("claude-sonnet-5-6") as desk:
        for options in ({}, {"model": "claude-sonnet-4-6"}, {"allowance": Allowance(tokens=10**6)}):
            await with_options(desk, **options).ask("?")
    async with vendor.desk("claude-sonnet-5-6", token_budget=TokenBudget(hard_per_attempt=10_000)) as desk:
        await desk.ask("?")
    assert [body["max_tokens"] for body in vendor.bodies] == [32_000, 4096, 4096, 9995]


@pytest.mark.parametrize("name", ["openai", "anthropic", "groq"])
async def test_the_tools_of_extra_body_join_the_operations(name):
    def later() -> str:
        """Another time."""

    own = {"function": {"name": "later"}} if name == "groq" else {"name": "later"}
    vendor, added = Vendor(name), [{"type": "web_search"}, own]
    async with vendor.desk() as desk:
        await with_options(desk, tools=[now, later], extra_body={name: {"tools": added}}).ask("?")
    first, *rest = vendor.bodies[0]["tools"]
    assert '"now"' in json.dumps(first) and rest == added


@pytest.mark.parametrize(
    ("outer", "inner", "seed"),
    [
        ({"gemini": {}}, {"anthropic": {}}, 1),
        ({"openai": {"seed": 3}}, {"anthropic": {}}, 3),
        ({"openai": {"seed": 3}}, {"openai": {}}, None),
        ({"openai": {"seed": 3}}, {}, None),
        ({"openai": {"seed": 3}}, None, None),
        (None, {"anthropic": {}}, None),
    ],
)
async def test_extra_body_merges_by_provider_across_levels_until_one_clears_it(outer, inner, seed):
    vendor = Vendor("openai")
    async with vendor.desk(service=Diary) as diary:
        with call_options(extra_body=outer), call_options(extra_body=inner):
            await diary.ask("?")
    assert vendor.bodies[0].get("seed") == seed


async def test_a_key_of_extra_body_that_names_no_provider_warns():
    async with Vendor("anthropic").desk() as desk:
        with pytest.warns(UserWarning, match="'thinking'"):
            await with_options(desk, extra_body={"thinking": {"type": "adaptive"}}).ask("?")


@pytest.mark.parametrize(("period", "out_of_quota"), [("Minute", False), ("Day", True)])
async def test_geminis_wait_and_daily_quota_are_read_from_the_body(period, out_of_quota):
    details = [{"violations": [{"quotaId": f"RequestsPer{period}"}]}, {"retryDelay": "58.5s"}]
    with pytest.raises(ProviderError) as caught:
        await ask(
            Vendor("gemini", [Reply([{"error": {"message": "No.", "details": details}}], 429)]).provider
        )
    assert (caught.value.retry_after, caught.value.out_of_quota) == (58.5, out_of_quota)


async def test_a_request_too_large_goes_to_the_next_route_and_opens_no_breaker():
    large, spare = (
        Vendor("openai", [error(429, "Request too large for m."), "first"]),
        Vendor("groq", ["spare"]),
    )
    registry = ProviderRegistry({"a": large.provider, "b": spare.provider})
    breaker = CircuitBreaker(failure_threshold=1)
    async with TramaiEngine(registry, model=["a:m", "b:m"], circuit_breaker=breaker) as engine:
        assert ["".join(await collect(engine.create(Desk).stream("?"))) for _ in range(2)] == [
            "spare",
            "first",
        ]


def test_only_a_busy_server_with_no_hint_gets_the_longer_wait():
    def wait(status, policy=RetryPolicy(), **fields):  # noqa: B008
        return busy_delay(policy, 0, ProviderError("", status=status, **fields), 0)

    assert [wait(429), wait(529), wait(503), wait(429, retry_after=0)] == [1, 1, 0, 0]
    assert wait(429, RetryPolicy(initial_delay=0.01)) == 0


async def test_the_longer_wait_fits_the_deadline():
    recorder = Recorder()
    async with Vendor("anthropic", [error(529), "ok"]).desk(observers=[recorder]) as desk:
        assert await with_options(desk, deadline=1.5).ask("?") == "ok"
    (delay,) = [fields["delay"] for name, fields in recorder.events if name.endswith("retry.scheduled")]
    assert 0.1 < delay <= 0.75


async def test_headers_go_with_each_request_and_replace_ours():
    vendor = Vendor("anthropic", options={"headers": {"X-Team": "a b", "Anthropic-Version": "2023-06-01"}})
    await ask(vendor.provider)
    assert vendor.requests[0].headers.items() >= {"x-team": "a b", "anthropic-version": "2023-06-01"}.items()


@pytest.mark.parametrize(
    "headers",
    [{"X-Key": "secret\r\nHost: b"}, {"X-Key: secret": ""}, {"X": 1}, {"Content-Length": "1"}, ["secret"]],
)
def test_a_header_that_cannot_be_sent_is_refused_and_not_shown(headers):
    with pytest.raises(ConfigurationError, match="header") as caught:
        OpenAIProvider(base_url="http://127.0.0.1/v1", headers=headers)
    assert "secret" not in str(caught.value)
