"""A second attempt beside a slow one."""

import asyncio

import pytest

from tests.support.clock import now, virtual_time
from tests.support.routes import Timed, desk_on, down, outcomes
from tests.support.server import HANG, Server
from tests.support.services import KINDS, Desk, Recorder, ask_by, collect
from tramai import (
    Allowance,
    CircuitBreaker,
    DeadlineExceededError,
    ModelResponse,
    Pool,
    ProviderError,
    Redactor,
    TokenBudget,
    TramaiEngine,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.testing import delayed, streamed, tool_call


def hedged(*providers, options=None, **engine):
    return desk_on(*providers, options={"hedge_after": 1, **(options or {})}, **engine)


@virtual_time
async def test_the_next_route_wins_and_the_loser_is_charged_but_not_blamed():
    a, b, recorder = Timed(50), Timed(delayed(1, "b")), Recorder()
    desk = hedged(a, b, observers=[recorder], circuit_breaker=CircuitBreaker(failure_threshold=1))
    result = await desk.reported("Hi")
    assert (result.value, result.report.route, result.report.attempts) == ("b", "b:m", 2)
    assert result.report.duration == 2
    assert result.report.usage.input_tokens == 2 * recorder.responses[0].usage.input_tokens
    assert [each.attempt for each in recorder.requests + recorder.responses] == [1, 2, 2]
    assert recorder.named("hedge.sent") == [{"route": "b:m", "attempt": 2, "hedges": 1}]
    assert recorder.named("hedge.lost") == [{"route": "a:m", "attempt": 1}]
    assert (recorder.failures, recorder.named("circuit.opened")) == ([], [])
    assert recorder.requests[0] == recorder.requests[1]


@virtual_time
async def test_a_prompt_reply_is_not_hedged_and_a_late_one_can_still_win():
    a, b = Timed(0.5, 2), Timed(50)
    desk = hedged(a, b)
    reports = [(await desk.reported("Hi")).report for _ in range(2)]
    assert [(each.route, each.attempts) for each in reports] == [("a:m", 1), ("a:m", 2)]


@virtual_time
async def test_with_no_other_route_that_is_well_the_same_one_is_asked():
    a = Timed(50, 1)
    await hedged(a).ask("Hi")
    assert a.times == [0, 1]
    a, b = Timed(50, 1), Timed(down(retry_after=99))
    desk = hedged(a, b)
    await outcomes(with_options(desk, model="b:m", provider_retries=0), 1)
    await desk.ask("Hi")
    assert (a.times, b.times) == ([0, 1], [0])


@pytest.mark.parametrize("model", [[Pool(["a:m", "b:m"]), "c:m"], ["a:m", Pool(["b:m", "c:m"])]])
@virtual_time
async def test_a_hedge_goes_to_a_member_of_a_pool(model):
    a, b, c = Timed(50), Timed(1), Timed(1)
    await hedged(a, b, c, options={"model": model}).ask("Hi")
    assert (a.times, b.times, c.times) == ([0], [1], [])


FAILURES = [
    down()(),
    down(status=401)(),
    RuntimeError("A bug."),
    ModelResponse("cu", finish_reason="length"),
    ModelResponse("", finish_reason="refusal"),
]


@pytest.mark.parametrize("failure", FAILURES)
@virtual_time
async def test_if_one_fails_the_other_goes_on(failure):
    assert await hedged(Timed(delayed(2, failure)), Timed(delayed(5, "b"))).ask("Hi") == "b"
    assert await hedged(Timed(delayed(5, "a")), Timed(failure)).ask("Hi") == "a"


@virtual_time
async def test_if_both_fail_the_first_failure_decides():
    a, b = Timed(delayed(2, down()()), "a"), Timed(down(status=400))
    assert await hedged(a, b).ask("Hi") == "a"
    with pytest.raises(ProviderError) as caught:
        await hedged(Timed(delayed(2, down(status=400)())), Timed(down())).ask("Hi")
    assert (caught.value.status, caught.value.attempt, caught.value.report.route) == (400, 1, "a:m")


@pytest.mark.parametrize("interceptors", [[], [Redactor("secret", "x")]])
@virtual_time
async def test_in_a_stream_the_first_piece_wins(interceptors):
    a, b = Timed(streamed(delayed(3, "a"), "a")), Timed(streamed(delayed(1, "b"), delayed(9, "b")))
    assert "".join(await collect(hedged(a, b, interceptors=interceptors).stream("Hi"))) == "bb"
    a, b = Timed(streamed("a", delayed(9, "a"))), Timed("b")
    assert "".join(await collect(hedged(a, b, interceptors=interceptors).stream("Hi"))) == "aa"
    assert b.times == []


@virtual_time
async def test_streams_that_begin_at_the_same_moment_are_not_mixed():
    a, b = Timed(streamed(delayed(2, "a"), "a")), Timed(streamed(delayed(1, "b"), "b"))
    assert "".join(await collect(hedged(a, b).stream("Hi"))) in ("aa", "bb")


@virtual_time
async def test_a_winner_that_breaks_off_is_not_repeated():
    a, b = Timed(50), Timed(streamed("b", delayed(1, down()())))
    with pytest.raises(ProviderError, match="Down"):
        await collect(hedged(a, b).stream("Hi"))
    assert (a.times, b.times) == ([0], [1])


@virtual_time
async def test_no_tool_runs_twice():
    ran = []

    async def pay() -> str:
        """Pay."""
        ran.append(now())
        return "paid"

    a, b = Timed(delayed(2, tool_call("pay")), "ok"), Timed(delayed(1, tool_call("pay")))
    assert await hedged(a, b, options={"tools": [pay]}).ask("Hi") == "ok"
    assert len(ran) == 1


@pytest.mark.parametrize(
    ("provider", "options", "engine"),
    [
        ({"max_concurrency": 1}, {}, {}),
        ({"requests_per_minute": 1}, {}, {}),
        ({}, {"allowance": 150}, {}),
        ({}, {}, {"token_budget": TokenBudget(hard_per_operation=150)}),
    ],
)
@virtual_time
async def test_a_hedge_that_would_wait_or_overspend_is_left_out(provider, options, engine):
    a = Timed(delayed(70, down(status=400)()), "ok")
    vars(a).update(provider)
    options = {name: Allowance(tokens=tokens) for name, tokens in options.items()}
    with pytest.raises(ProviderError):
        await hedged(a, options={"max_tokens": 100, **options}, **engine).ask("Hi")
    assert a.times == [0]


@virtual_time
async def test_the_wait_for_a_slot_is_not_slowness():
    a, b = Timed(0.9), Timed("b")
    a.max_concurrency = 1
    assert await outcomes(hedged(a, b), 3) == ["ok"] * 3


@pytest.mark.parametrize("model", ["a:m", Pool(["a:m", "a:n", "a:o"])])
@virtual_time
async def test_in_an_outage_hedges_add_ten_requests_and_a_tenth(model):
    a = Timed(5)
    desk = hedged(a, options={"model": model})
    for _ in range(200):
        await desk.ask("Hi")
    assert 225 <= len(a.times) <= 230


@virtual_time
async def test_cancelling_the_call_ends_and_charges_both():
    allowance, recorder = Allowance(tokens=10_000), Recorder()
    desk = hedged(Timed(50), options={"allowance": allowance, "max_tokens": 9}, observers=[recorder])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(desk.ask("Hi"), 2)
    (report,) = recorder.reports
    assert (report.attempts, allowance._held_tokens) == (2, 0)
    assert allowance.remaining_tokens == 10_000 - report.usage.total_tokens < 10_000
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("kind", KINDS)
async def test_the_losing_request_is_closed(kind):
    with Server(lambda request: HANG if request is server.requests[0] else "ok") as server:
        async with TramaiEngine(OpenAIProvider(base_url=server.url), model="m") as engine:
            assert await ask_by(kind, with_options(engine.create(Desk), hedge_after=0.02)) == "ok"
            await server.until(lambda: server.in_flight == 0)


@virtual_time
async def test_each_overlapping_attempt_has_its_own_span():
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from tramai.otel import OpenTelemetryObserver

    exporter, traces = InMemorySpanExporter(), sdk.TracerProvider()
    traces.add_span_processor(SimpleSpanProcessor(exporter))
    desk = hedged(Timed(2), Timed(50, down()), observers=[OpenTelemetryObserver(tracer_provider=traces)])
    await desk.ask("Hi")
    await desk.ask("Hi")
    spans = [each.attributes for each in exporter.get_finished_spans() if each.name == "chat m"]
    assert [
        (each["tramai.route"], each.get("error.type"), "gen_ai.usage.input_tokens" in each) for each in spans
    ] == [
        ("b:m", "CancelledError", False),
        ("a:m", None, True),
        ("b:m", "503", False),
        ("a:m", None, True),
    ]


@pytest.mark.parametrize("hedge", ["fails", "has no slot", "loses"])
@virtual_time
async def test_a_deadline_names_the_attempt_that_is_still_in_flight(hedge):
    a = Timed(streamed(delayed(2, "first"), delayed(50, "last")) if hedge == "loses" else 50)
    b = Timed(down() if hedge == "fails" else 50)
    b.max_concurrency = 1
    desk = hedged(a, b, options={"deadline": 5})
    other = asyncio.ensure_future(outcomes(with_options(desk, model="b:m"), hedge == "has no slot"))
    with pytest.raises(DeadlineExceededError, match="waiting for a reply from a:m"):
        await collect(desk.stream("Hi"))
    await other
