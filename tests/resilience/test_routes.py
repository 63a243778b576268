"""Retries, holds, fallback, breakers and deadlines, on a clock that never waits."""

import asyncio

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.routes import Timed, desk_on, down, outcomes
from tests.support.services import Desk, Recorder, collect
from tramai import (
    CircuitBreaker,
    CircuitOpenError,
    DeadlineExceededError,
    ModelResponse,
    ProviderError,
    RetryPolicy,
    RoutesExhaustedError,
    with_options,
)
from tramai.testing import FakeProvider, delayed


@virtual_time
async def test_each_route_is_retried_with_backoff_and_the_error_names_them_all():
    a, b, recorder = Timed(down()), Timed(down(status=500)), Recorder()
    with pytest.raises(RoutesExhaustedError, match=r"a:m: Down.*b:m: Down") as caught:
        await desk_on(a, b, observers=[recorder]).ask("Hi")
    assert (a.times, b.times) == ([0, 0.05, 0.15, 0.35], [0.35, 0.4, 0.5, 0.7])
    assert [(error.route, error.status) for error in caught.value.errors] == [("a:m", 503), ("b:m", 500)]
    assert caught.value.report.attempts == len(recorder.failures) == 8
    assert len(recorder.named("retry.scheduled")) == 6


@virtual_time
async def test_a_permanent_error_is_raised_at_once_unless_fallback_on_accepts_it():
    a, b = Timed(down(status=401)), Timed("spare")
    with pytest.raises(ProviderError) as caught:
        await desk_on(a, b).ask("Hi")
    assert (type(caught.value), len(a.times), b.times) == (ProviderError, 1, [])
    policy = RetryPolicy(fallback_on=lambda error: error.status == 401)
    assert await desk_on(a, b, retry=policy).ask("Hi") == "spare"


@virtual_time
async def test_a_hint_holds_callers_that_come_later():
    a = Timed(down(status=429, retry_after=10), "ok")
    desk = desk_on(a, Timed("spare"))
    first = asyncio.create_task(desk.ask("Hi"))
    await asyncio.sleep(4)
    assert [await desk.ask("Hi"), await first] == ["ok", "ok"]
    assert a.times == [0, 10, 10]


@virtual_time
async def test_a_hint_holds_callers_that_were_waiting_for_a_slot():
    async def slow_refusal():
        await asyncio.sleep(1)
        return ProviderError("Wait.", status=429, retry_after=10)

    times, started = [], now()
    provider = FakeProvider(
        lambda _: times.append(now() - started) or (slow_refusal() if len(times) == 1 else "ok")
    )
    provider.max_concurrency = 1
    assert await outcomes(desk_on(provider), 3) == ["ok"] * 3
    assert times == [0, 11, 11, 11]


@pytest.mark.parametrize(("hint", "deadline"), [(31, 600), (10, 5)])
@virtual_time
async def test_a_hint_above_the_cap_or_the_deadline_leaves_for_the_next_route(hint, deadline):
    a, b = Timed(down(status=429, retry_after=hint), "back"), Timed("spare")
    desk = desk_on(a, b, options={"deadline": deadline})
    assert [await desk.ask("Hi"), await desk.ask("Hi")] == ["spare", "spare"]
    assert (a.times, b.times) == ([0], [0, 0])
    await asyncio.sleep(hint)
    assert await desk.ask("Hi") == "back"


@virtual_time
async def test_the_last_route_waits_no_longer_than_the_cap():
    a = Timed(down(status=429, retry_after=900), "ok")
    assert await desk_on(a).ask("Hi") == "ok"
    assert a.times == [0, 30]


@virtual_time
async def test_a_wait_that_would_pass_the_deadline_is_not_begun():
    started = now()
    with pytest.raises(DeadlineExceededError, match="Down") as caught:
        await desk_on(Timed(down(status=429, retry_after=20)), options={"deadline": 5}).ask("Hi")
    assert (now(), caught.value.__cause__.retry_after) == (started, 20)


@virtual_time
async def test_a_timeout_is_retried_and_the_deadline_ends_the_call():
    a, started = Timed(999), now()
    with pytest.raises(DeadlineExceededError):
        await desk_on(a, options={"timeout": 10, "deadline": 25}).ask("Hi")
    assert (a.times, now() - started) == ([0, 10.05, 20.15], pytest.approx(25))


@virtual_time
async def test_waiting_for_a_slot_counts_toward_the_deadline_alone():
    a = Timed(8)
    a.max_concurrency = 1
    results = await outcomes(desk_on(a, options={"timeout": 10, "deadline": 30}), 4)
    assert (results[:3], type(results[3])) == (["ok"] * 3, DeadlineExceededError)
    assert a.times == [0, 8, 16, 24]


@virtual_time
async def test_a_streams_timeout_is_the_servers_longest_silence():
    class Thinks(FakeProvider):
        async def stream(self, request):
            for piece in ("", "", "a", "b"):
                yield await asyncio.sleep(8, piece)
            yield await asyncio.sleep(float(request.messages[0].content), ModelResponse("ab"))

    desk, pieces = desk_on(Thinks(), options={"timeout": 10}), []
    async for piece in desk.stream("9"):
        pieces.append(await asyncio.sleep(50, piece))  # a slow reader
    assert pieces == ["a", "b"]
    with pytest.raises(ProviderError, match="Timed out") as caught:
        await collect(desk.stream("11"))
    assert caught.value.report.attempts == 1


@virtual_time
async def test_one_call_probes_an_open_route_and_its_success_closes_it():
    a, recorder = Timed(down()), Recorder()
    desk = desk_on(a, Timed("spare"), observers=[recorder], options={"provider_retries": 0})
    assert [await desk.ask("Hi") for _ in range(5)] == ["spare"] * 5
    assert len(a.times) == 3
    await asyncio.sleep(30)
    assert await outcomes(with_options(desk, provider_retries=3), 5) == ["spare"] * 5
    assert len(a.times) == 4
    a.script = [1]
    await asyncio.sleep(30)
    assert await outcomes(desk, 3) == ["ok", "spare", "spare"]
    assert await outcomes(desk, 3) == ["ok"] * 3
    assert (len(recorder.named("circuit.opened")), len(recorder.named("circuit.closed"))) == (2, 1)


@virtual_time
async def test_a_cancelled_probe_frees_the_slot():
    a = Timed(down(), 99, "back")
    desk = desk_on(
        a,
        Timed("spare"),
        circuit_breaker=CircuitBreaker(failure_threshold=1),
        options={"provider_retries": 0},
    )
    await desk.ask("Hi")
    await asyncio.sleep(30)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(desk.ask("Hi"), 1)
    assert await desk.ask("Hi") == "back"


@virtual_time
async def test_a_call_about_to_retry_skips_a_route_that_has_opened():
    a = Timed(down())
    desk = desk_on(a, Timed("spare"), circuit_breaker=CircuitBreaker(failure_threshold=1))
    patient = asyncio.create_task(desk.ask("Hi"))
    await asyncio.sleep(0.01)
    await with_options(desk, provider_retries=0).ask("Hi")
    assert (await patient, len(a.times)) == ("spare", 2)


@virtual_time
async def test_with_every_route_open_a_strict_breaker_fails_fast():
    a = Timed(down())
    desk = desk_on(a, circuit_breaker=CircuitBreaker(), options={"provider_retries": 0})
    await outcomes(desk, 3)
    await asyncio.sleep(10)
    with pytest.raises(CircuitOpenError) as caught:
        await desk.ask("Hi")
    assert (caught.value.retry_after, len(a.times)) == (20, 3)


@pytest.mark.parametrize("engine", [{}, {"circuit_breaker": None}])
@virtual_time
async def test_by_default_a_short_fault_does_not_become_a_long_one(engine):
    a = Timed(down())
    desk = desk_on(a, Timed(down()), **engine)
    assert {type(error) for error in await outcomes(desk, 5)} == {RoutesExhaustedError}
    a.script = [down(), "back"]
    assert await desk.ask("Hi") == "back"


@virtual_time
async def test_bad_requests_never_open_a_breaker():
    a = Timed(down(status=400))
    desk = desk_on(a, circuit_breaker=CircuitBreaker())
    assert [(await outcomes(desk, 1))[0].status for _ in range(5)] == [400] * 5


@virtual_time
async def test_all_routes_are_tried_again_if_the_last_breaker_opens_while_the_others_are_skipped():
    a, b = Timed(down(), "back"), Timed(delayed(5, down()()))
    b.max_concurrency = 1
    steering = CircuitBreaker(failure_threshold=1, open_duration=3, fail_fast=False)
    desk = desk_on(a, b, circuit_breaker=steering, options={"provider_retries": 0})
    opener = asyncio.create_task(desk.ask("Hi"))
    await asyncio.sleep(1)  # `a` is skipped now. It is due a probe by the time `b` opens and frees its slot.
    assert await desk.ask("Hi") == "back"
    with pytest.raises(RoutesExhaustedError):
        await opener


@virtual_time
async def test_jitter_that_would_pass_the_deadline_is_left_out():
    a = Timed(down(status=429, retry_after=10), "ok")
    engine = timed_engine(a, model="m")
    engine._runtime.random = lambda: 1.0  # the wait would be 12 s
    assert await with_options(engine.create(Desk), deadline=11).ask("Hi") == "ok"
    assert a.times == [0, 10]


@virtual_time
async def test_a_route_whose_backoff_would_pass_the_deadline_is_left_for_the_next():
    a, b = Timed(down(), "back"), Timed("spare")
    desk = desk_on(a, b, retry=RetryPolicy(initial_delay=10), options={"deadline": 5})
    assert await desk.ask("Hi") == "spare"
    assert (a.times, b.times) == ([0], [0])
