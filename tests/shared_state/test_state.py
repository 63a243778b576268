import asyncio
import contextlib
import time

import pytest

from tests.shared_state.parts import Model, desk_of, frozen, keys, until
from tests.support.services import Recorder
from tramai import (
    CircuitBreaker,
    CircuitOpenError,
    DeadlineExceededError,
    ProviderError,
    StoreError,
    with_options,
)
from tramai.redis import RedisAllowance, RedisResponseCache, RedisSharedState

BROKEN = ProviderError("Down.", retryable=True)


@pytest.fixture
async def engine(url, prefix):
    """Opens engines that share nothing but Redis."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_(model, redis=url, allowance=None, **settings):
            state = RedisSharedState(redis, prefix=prefix)
            stack.push_async_callback(state.aclose)
            return await stack.enter_async_context(desk_of(model, allowance, shared_state=state, **settings))

        yield open_


async def fails(desk, error=ProviderError, **options):
    with pytest.raises(error):
        await with_options(desk, **options).ask("Hi")


@pytest.mark.parametrize("kind", ["client", "async_client"])
@pytest.mark.parametrize("topology", ["redis_server", "redis_sentinel", "redis_cluster"])
async def test_everything_works_on_each_kind_of_client(request, engine, prefix, topology, kind):
    client = getattr(request.getfixturevalue(topology), kind)(decode_responses=True)
    try:
        cache = RedisResponseCache(client, prefix=prefix)
        await cache.put("{}", b"\xff", None)
        assert (await cache.get("{}"), await cache.get("other")) == (b"\xff", None)
        pool, seen = RedisAllowance(client, "{}", tokens=99, period=60, prefix=prefix), Recorder()
        model, breaker = Model(tokens_per_minute=999), CircuitBreaker(failure_threshold=1)
        one, two = [
            await engine(model, client, pool, circuit_breaker=breaker, observers=[seen]) for _ in "12"
        ]
        await one.ask("Hi")
        model.error = BROKEN
        await fails(one)
        await fails(two, CircuitOpenError)
        assert (await pool.remaining()).tokens == 84 and not seen.named("shared_state.failed")
    finally:
        await client.aclose() if kind == "async_client" else client.close()


async def test_failures_add_up_and_a_success_resets_them(engine):
    model, breaker = Model(error=BROKEN), CircuitBreaker(failure_threshold=2)
    one, two = [await engine(model, circuit_breaker=breaker) for _ in "12"]
    for desk in one, two, one:
        model.error = None
        await two.ask("Hi")
        model.error = BROKEN
        await fails(desk)
    await fails(two)
    await fails(one, CircuitOpenError)
    assert len(model.requests) == 7


async def test_a_long_probe_keeps_its_slot_and_a_cancelled_one_frees_it(engine, short_lease):
    model, breaker = Model(error=BROKEN), CircuitBreaker(failure_threshold=1, open_duration=0)
    one, two = [await engine(model, circuit_breaker=breaker) for _ in "12"]
    await fails(one)
    model.gate.clear()
    probe = asyncio.ensure_future(one.ask("Hi"))
    await asyncio.sleep(1)
    await fails(two, CircuitOpenError)
    probe.cancel()
    await asyncio.wait([probe])
    model.error = None
    model.gate.set()
    assert [await two.ask("Hi"), await one.ask("Hi")] == ["ok", "ok"]


async def test_engines_with_different_clocks_agree(engine, monkeypatch):
    model = Model(error=ProviderError("Wait.", retryable=True, retry_after=20))
    await fails(await engine(model))
    monkeypatch.setattr("tramai.TramaiEngine._clock", staticmethod(lambda: time.monotonic() + 10**6))
    await fails(await engine(model), DeadlineExceededError, deadline=10)
    assert len(model.requests) == 1


async def test_a_call_that_waited_sees_a_hold_set_meanwhile(engine):
    model = Model(gated=True, max_concurrency=1)
    desk = await engine(model)
    calls = [asyncio.ensure_future(desk.ask("Hi"))]
    await until(lambda: model.requests)
    calls.append(asyncio.ensure_future(fails(desk, DeadlineExceededError, deadline=10)))
    await asyncio.sleep(0.2)
    await fails(await engine(Model(error=ProviderError("Wait.", retryable=True, retry_after=20))))
    model.gate.set()
    await asyncio.gather(*calls)
    assert len(model.requests) == 1


async def test_unused_tokens_go_to_another_engine(engine):
    model = Model(gated=True, tokens_per_minute=90)
    calls = [asyncio.ensure_future((await engine(model)).ask("Hi")) for _ in "12"]
    await asyncio.sleep(0.3)
    assert len(model.requests) == 1
    model.gate.set()
    assert await asyncio.gather(*calls) == ["ok", "ok"]


async def test_a_rate_limit_lets_more_through_when_its_window_has_passed(engine, monkeypatch):
    monkeypatch.setattr("tramai.redis.rate_limiter.MINUTE", 0.6)
    model = Model(requests_per_minute=1)
    one, two = [await engine(model) for _ in "12"]
    await one.ask("Hi")
    await fails(two, DeadlineExceededError, deadline=0.1)
    assert await two.ask("Hi") == "ok" and len(model.requests) == 2


async def test_a_healthy_call_is_one_round_trip(engine, own_redis_server):
    desk = await engine(Model(), own_redis_server.url)
    for _ in range(10):
        await desk.ask("Hi")
    assert own_redis_server.ask("INFO", "commandstats")["cmdstat_evalsha"]["calls"] == 10


async def test_a_silent_redis_delays_one_call_and_local_limits_hold(engine, own_redis_server):
    seen, model = Recorder(), Model(requests_per_minute=20)
    desk = await engine(model, own_redis_server.url, observers=[seen])
    await desk.ask("Hi")
    with frozen(own_redis_server):
        await desk.ask("Hi")
        for _ in range(18):
            await with_options(desk, deadline=0.9).ask("Hi")  # less than the wait for Redis
        await fails(desk, DeadlineExceededError, deadline=0.1)
    assert "does not answer" in seen.named("shared_state.failed")[0]["error"]


async def test_calls_with_short_deadlines_get_past_a_silent_redis(engine, own_redis_server):
    desk = with_options(await engine(Model(), own_redis_server.url), deadline=0.4)
    with frozen(own_redis_server):
        outcomes = [(await asyncio.gather(desk.ask("Hi"), return_exceptions=True))[0] for _ in range(10)]
    assert outcomes[6:] == ["ok"] * 4


async def test_a_blocked_loop_is_no_outage(engine):
    seen = Recorder()
    call = asyncio.ensure_future((await engine(Model(), observers=[seen])).ask("Hi"))
    asyncio.get_running_loop().call_later(0, time.sleep, 1.2)
    assert await call == "ok" and not seen.named("shared_state.failed")


async def test_a_hold_from_an_outage_is_kept_and_shared_after_it(engine, own_redis_server):
    model = Model(error=ProviderError("Wait.", retryable=True, retry_after=20))
    one, two = [await engine(model, own_redis_server.url) for _ in "12"]
    own_redis_server.stop()
    await fails(one)
    own_redis_server.start()
    while not keys(own_redis_server, "*:route"):
        await fails(one, DeadlineExceededError, deadline=10)
        await asyncio.sleep(0.05)
    await fails(two, DeadlineExceededError, deadline=10)
    assert len(model.requests) == 1


async def test_cached_values_expire(url, prefix):
    cache = RedisResponseCache(url, prefix=prefix)
    for key, ttl in [("short", 0.01), ("kept", 0.2), ("kept", None), ("long", 1e30)]:
        await cache.put(key, b"", ttl)
    await asyncio.sleep(0.25)
    assert [await cache.get(key) for key in ("short", "kept", "long")] == [None, b"", b""]
    await cache.aclose()


async def test_a_newer_format_is_refused_untouched(engine, url, prefix, redis_server):
    cache, pool = RedisResponseCache(url, prefix=prefix), RedisAllowance(url, "a", tokens=99, prefix=prefix)
    seen = Recorder()
    desk = await engine(Model(error=BROKEN, requests_per_minute=9), observers=[seen])
    await cache.put("key", b"new", None)
    await fails(desk, allowance=pool)
    hashes = [key for key in keys(redis_server, f"{prefix}*") if redis_server.ask("TYPE", key) == "hash"]
    for key in hashes:
        redis_server.ask("HSET", key, "version", 2)
    before = [redis_server.ask("HGETALL", key) for key in hashes]
    with pytest.raises(StoreError, match="Upgrade"):
        await cache.put("key", b"old", None)
    await fails(desk, StoreError, allowance=pool)
    await fails(desk)
    assert len(hashes) == 4 and [redis_server.ask("HGETALL", key) for key in hashes] == before
    assert "Upgrade" in seen.named("shared_state.failed")[0]["error"]
