"""How a pool spreads calls, and what it does when a member fails."""

import asyncio
import pickle
from collections import Counter

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.routes import Timed, desk_on, down, outcomes
from tests.support.services import Desk, Recorder, collect
from tramai import (
    CircuitBreaker,
    CircuitOpenError,
    ConfigurationError,
    DeadlineExceededError,
    Pool,
    ProviderError,
    ProviderRegistry,
    RetryPolicy,
    RoutesExhaustedError,
    TramaiEngine,
    with_options,
)
from tramai.testing import FakeProvider, streamed, tool_call
from tramai_memory import MessageWindowChatMemory


def pooled(*providers, weights=None, fallback=None, options=None, **engine):
    named = dict(zip("abc", providers, strict=False))
    model = [Pool(dict(zip([f"{name}:m" for name in named], weights or [1, 1, 1], strict=False)))]
    if fallback:
        named["z"] = fallback
        model.append("z:m")
    desk = timed_engine(ProviderRegistry(named), model=model, **engine).create(Desk)
    return with_options(desk, **(options or {}))


async def keep_asking(desk, callers, seconds):
    async def caller(until):
        while now() < until:
            await desk.ask("Hi")

    await asyncio.gather(*(caller(now() + seconds) for _ in range(callers)))


@virtual_time
async def test_calls_spread_by_weight():
    a, b = Timed(1), Timed(1)
    desk = pooled(a, b, weights=[2, 1])
    for _ in range(30):
        await desk.ask("Hi")
    await outcomes(desk, 30)
    assert (len(a.times), len(b.times)) == (40, 20)


def test_a_pool_stands_wherever_a_route_can():
    a, b = FakeProvider(lambda _: "a"), FakeProvider(lambda _: "b")
    registry = ProviderRegistry({"a": a, "b": b}, {"one": "a:m", "both": Pool(["one", "b:m"])})
    with TramaiEngine(registry, model="both") as engine:
        desk = engine.create(Desk)
        assert Counter(desk.say("Hi") for _ in range(10)) == {"a": 5, "b": 5}
        # A pool that is written out for each call still takes turns.
        answers = [with_options(desk, model=Pool(["a:x", "b:x"])).say("Hi") for _ in range(10)]
        assert Counter(answers) == {"a": 5, "b": 5}
    with TramaiEngine(FakeProvider(lambda request: request.model), model=Pool(["x", "y"])) as engine:
        assert {engine.create(Desk).say("Hi") for _ in range(2)} == {"x", "y"}


@pytest.mark.parametrize("members", [[], {}, "a:m", [""], [["a:m"]], {"a:m": 0}, {"a:m": True}, {"a:m": "2"}])
def test_a_wrong_pool_is_refused(members):
    with pytest.raises(ConfigurationError, match="Pool"):
        Pool(members)


def test_a_member_is_one_route():
    registry = ProviderRegistry({"a": FakeProvider([])}, {"two": ["a:m", "a:n"], "loop": Pool(["loop"])})
    for model, problem in [
        (Pool(["two"]), "stands for several"),
        ("loop", "leads back"),
        (Pool(["b:m"]), "'b'"),
    ]:
        with pytest.raises(ConfigurationError, match=problem):
            TramaiEngine(registry, model=model).create(Desk)


def test_a_pool_is_a_value():
    pool = Pool({"a:m": 2})
    assert pickle.loads(pickle.dumps(pool)) == pool
    assert repr(pool) == "Pool({'a:m': 2})"


@pytest.mark.parametrize("callers", [1, 16])
@pytest.mark.parametrize("size", [2, 3])
@virtual_time
async def test_a_slow_member_is_avoided_until_it_recovers(callers, size):
    members = [Timed(1) for _ in range(size)]
    desk = pooled(*members)

    async def share_over(seconds):
        for each in members:
            each.times.clear()
        await keep_asking(desk, callers, seconds)
        return len(members[0].times) / sum(len(each.times) for each in members)

    await share_over(10)
    members[0].script = [10]
    assert 0 < await share_over(400 if callers == 1 else 60) < 0.15
    members[0].script = [1]
    await share_over(25)
    assert await share_over(12) == pytest.approx(1 / size, abs=0.09)


@virtual_time
async def test_one_long_answer_does_not_make_a_member_slow():
    a, b = Timed(30, 1, 1, 30, 1), Timed(1)
    desk = pooled(a, b)
    for _ in range(20):
        await desk.ask("Hi")
    assert len(a.times) == 10


@virtual_time
async def test_a_silent_member_is_avoided_before_any_of_its_requests_ends():
    a, b = Timed(100), Timed(1)
    desk = pooled(a, b)
    await asyncio.gather(*(_after(at / 10, desk) for at in range(500)))
    assert len(a.times) < 60


async def _after(seconds, desk):
    await asyncio.sleep(seconds)
    await desk.ask("Hi")


@pytest.mark.parametrize("failure", [down(), down(status=429, retry_after=5), down(out_of_quota=True)])
@virtual_time
async def test_a_failure_is_handed_over_with_no_wait(failure):
    a, b = Timed(failure), Timed("ok")
    assert await pooled(a, b, options={"provider_retries": 0}).ask("Hi") == "ok"
    assert (a.times, b.times) == ([0], [0])


@virtual_time
async def test_a_dead_member_opens_and_is_probed_later():
    a, b, recorder = Timed(down()), Timed("ok"), Recorder()
    desk = pooled(a, b, observers=[recorder])
    for _ in range(20):
        await desk.ask("Hi")
    assert (len(a.times), recorder.named("circuit.opened")) == (3, [{"route": "a:m"}])
    a.script = ["ok"]
    await asyncio.sleep(31)
    for _ in range(10):
        await desk.ask("Hi")
    assert len(a.times) == 8


@virtual_time
async def test_a_fault_of_the_request_is_raised_unless_fallback_on_accepts_it():
    a, b = Timed(down(status=400)), Timed("ok")
    with pytest.raises(ProviderError) as caught:
        await pooled(a, b).ask("Hi")
    assert (caught.value.status, caught.value.attempt, b.times) == (400, 1, [])
    assert await pooled(a, b, retry=RetryPolicy(fallback_on=lambda _: True)).ask("Hi") == "ok"


@virtual_time
async def test_each_member_is_retried_before_the_fallback():
    a, b, z = Timed(down()), Timed(down(out_of_quota=True)), Timed(down(out_of_quota=True))
    with pytest.raises(RoutesExhaustedError) as caught:
        await pooled(a, b, fallback=z, options={"provider_retries": 2}).ask("Hi")
    assert (a.times, b.times, z.times) == ([0, 0.05, 0.15], [0], [0.15])
    assert [error.route for error in caught.value.errors] == ["a:m", "b:m", "z:m"]


@virtual_time
async def test_with_all_held_the_call_waits_for_the_first_to_be_free():
    a, b = Timed(down(status=429, retry_after=20)), Timed(down(status=429, retry_after=2), "ok")
    desk = pooled(a, b)
    assert await desk.ask("Hi") == await desk.ask("Hi") == "ok"
    assert (a.times, b.times) == ([0], [0, 2, 2])


@virtual_time
async def test_a_wait_past_the_deadline_is_not_begun():
    a, b = (Timed(down(status=429, retry_after=20)) for _ in "ab")
    started = now()
    with pytest.raises(DeadlineExceededError, match="cannot be tried"):
        await pooled(a, b, options={"deadline": 5}).ask("Hi")
    assert await pooled(a, b, fallback=Timed("ok"), options={"deadline": 5}).ask("Hi") == "ok"
    assert now() == started


@virtual_time
async def test_with_all_open_the_breaker_fails_fast_or_steers():
    a, b = Timed(down(), "ok"), Timed(down(), "ok")
    desk = pooled(a, b, circuit_breaker=CircuitBreaker(failure_threshold=1))
    assert [type(each) for each in await outcomes(desk, 1) + await outcomes(desk, 1)] == [
        RoutesExhaustedError,
        CircuitOpenError,
    ]
    a, b = Timed(down(), "ok"), Timed(down(), "ok")
    breaker = CircuitBreaker(failure_threshold=1, fail_fast=False)
    assert await pooled(a, b, circuit_breaker=breaker).ask("Hi") == "ok"


@virtual_time
async def test_a_full_member_is_passed_over():
    a, b = Timed(5), Timed(5)
    a.max_concurrency = 2
    await outcomes(pooled(a, b, weights=[10, 1]), 10)
    assert (a.times, b.times) == ([0] * 2, [0] * 8)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 2500}])
@virtual_time
async def test_a_member_at_its_rate_limit_is_passed_over(limit):
    a, b = Timed(1), Timed(1)
    vars(a).update(limit)
    await outcomes(pooled(a, b, weights=[10, 1]), 10)
    assert (a.times, b.times) == ([0] * 2, [0] * 8)


@pytest.mark.parametrize("hint", [True, False])
@virtual_time
async def test_three_members_that_answer_429_carry_three_times_the_load(hint):
    def limited(served):
        async def reply(_):
            await asyncio.sleep(0.01)
            if served[int(now())] >= 10:
                raise ProviderError("Slow down.", status=429, retry_after=1 - now() % 1 if hint else None)
            served[int(now())] += 1
            return "ok"

        return FakeProvider(reply)

    counts = [Counter() for _ in range(3)]
    await keep_asking(pooled(*map(limited, counts), options={"provider_retries": 50}), 8, 10)
    assert sum(each[second] for each in counts for second in range(1000, 1010)) >= 280


@virtual_time
async def test_a_turn_stays_with_one_member():
    async def look() -> str:
        """Look."""
        return "seen"

    a, b = Timed(tool_call("look"), tool_call("look"), "junk", '{"name": "A", "age": 1}'), Timed("ok")
    await pooled(a, b, options={"tools": [look]}).person("Hi")
    assert (len(a.times), b.times) == (4, [])


def test_a_conversation_has_the_same_member_in_every_engine():
    def members():
        registry = ProviderRegistry({name: FakeProvider(lambda _, name=name: name) for name in "ab"})
        with TramaiEngine(
            registry, model=Pool({"a:m": 3, "b:m": 1}), memory=MessageWindowChatMemory()
        ) as engine:
            desk = engine.create(Desk)
            return [with_options(desk, conversation_id=f"c{n % 100}").say("Hi") for n in range(200)]

    first = members()
    assert first[:100] == first[100:] == members()[:100]
    assert 60 < first[:100].count("a") < 90


@virtual_time
async def test_the_cache_key_has_the_pool():
    a, b = Timed("a"), Timed("b")
    desk = pooled(a, b, options={"cacheable": True})
    assert [await desk.ask("Hi"), await desk.ask("Hi")] == ["a", "a"]
    assert await with_options(desk, model=Pool({"b:m": 9, "a:m": 1})).ask("Hi") == "a"
    assert await with_options(desk, model="b:m").ask("Hi") == "b"


@virtual_time
async def test_a_stream_is_handed_over_only_before_its_first_piece():
    assert await collect(pooled(Timed(down()), Timed(streamed("o", "k"))).stream("Hi")) == ["o", "k"]
    b = Timed("ok")
    with pytest.raises(ProviderError, match="Down"):
        await collect(pooled(Timed(streamed("o", down()())), b).stream("Hi"))
    assert b.times == []


@virtual_time
async def test_a_busy_member_gets_the_waits_that_a_single_route_would():
    alone = Timed(down(status=429))
    await outcomes(desk_on(alone), 1)
    member = Timed(down(status=429))
    await outcomes(pooled(member, Timed(down(status=429))), 1)
    assert member.times == alone.times and len(alone.times) == 4
