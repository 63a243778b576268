import asyncio
import gc

import pytest

from tests.shared_state.parts import Model, desk_of, frozen, keys, until
from tests.support.services import Desk
from tramai import (
    Allowance,
    AllowanceExceededError,
    ConfigurationError,
    DeadlineExceededError,
    ModelResponse,
    Price,
    StoreError,
    TramaiEngine,
    Usage,
    call_options,
    with_options,
)
from tramai.core.protocols.allowance import Claim
from tramai.redis import RedisAllowance
from tramai.testing import FakeProvider


async def test_nested_allowances_are_each_charged_once(url, prefix):
    def tenant(**options):
        return RedisAllowance(url, "acme", cost=1.0, prefix=prefix, **options)

    local = Allowance(tokens=1000)
    async with desk_of(Model(), tenant(), prices={"m": Price(input=3, output=15)}) as desk:
        with call_options(allowance=local), call_options(allowance=tenant(period=60)):
            cost = (await with_options(desk, allowance=tenant()).reported("Hi")).report.cost
        with call_options(allowance=tenant(tokens=99)), pytest.raises(ConfigurationError, match="twice"):
            await desk.ask("Hi")
    assert local.remaining_tokens == 985
    for pool in tenant(), tenant(period=60):
        left = await pool.remaining()
        assert left.tokens is None and left.cost == 1.0 - cost < 1


async def test_what_is_left_limits_the_output_and_renews(url, prefix):
    pool, model = RedisAllowance(url, "a", tokens=16, period=0.8, prefix=prefix), Model()
    async with desk_of(model, pool) as desk:
        await desk.ask("Hi")
        with pytest.raises(AllowanceExceededError, match=r"1 tokens left.*renews in"):
            await desk.ask("Hi")
        await asyncio.sleep((await pool.remaining()).renews_in + 0.01)
        assert (await pool.remaining()).tokens == 16
        await desk.ask("Hi")
    assert len(model.requests) == 2 and model.requests[0].max_tokens < 16


async def test_a_long_request_keeps_its_lease_and_others_wait(url, prefix, short_lease):
    pool, model = RedisAllowance(url, "a", tokens=90, prefix=prefix), Model(gated=True)
    async with desk_of(model, pool) as desk:
        calls = [asyncio.ensure_future(desk.ask("Hi")) for _ in range(3)]
        await asyncio.sleep(1.2)
        assert len(model.requests) == 1
        model.gate.set()
        assert await asyncio.gather(*calls) == ["ok"] * 3
    assert (await pool.remaining()).tokens == 45


async def test_cancelling_at_any_point_leaves_no_reservation(url, prefix, redis_server):
    outer, inner = (RedisAllowance(url, name, tokens=10**6, prefix=prefix) for name in "ab")
    async with desk_of(Model(), outer) as desk:
        for turns in range(150):
            call = asyncio.ensure_future(with_options(desk, allowance=inner).ask("Hi"))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
    await until(lambda: not keys(redis_server, f"{prefix}*:claims"))
    assert await outer.remaining() == await inner.remaining()


async def test_commands_that_arrive_twice_or_late_count_once(url, prefix):
    account = RedisAllowance(url, "a", tokens=100, prefix=prefix)._account
    for _ in range(2):
        assert (await account.reserve("one", Claim(10, 90), 100, None)).reserved
    for _ in range(2):
        await account.settle("one", 15, 0.0)
    await account.renew("one", Claim(10, 90))
    counts = await account.reserve("two", Claim(10, 75), 100, None)
    assert counts.reserved and counts.spent_tokens == 15


async def test_an_outage_refuses_calls_and_loses_no_answer_or_charge(own_redis_server):
    pool, model = RedisAllowance(own_redis_server.url, "a", tokens=1000), Model(gated=True)
    async with desk_of(model, pool) as desk:
        call = asyncio.ensure_future(desk.ask("Hi"))
        await until(lambda: model.requests)
        own_redis_server.stop()
        model.gate.set()
        assert await call == "ok"
        with pytest.raises(StoreError, match=r"allowance in Redis.*not sent"):
            await desk.ask("Hi")
        assert len(model.requests) == 1
        own_redis_server.start()
        await until(lambda: not keys(own_redis_server, "*:claims"))  # with no further call
        await desk.ask("Hi")
    assert (await pool.remaining()).tokens == 970


async def test_a_silent_redis_loses_no_answer_and_charges_once(own_redis_server):
    pool, model = RedisAllowance(own_redis_server.url, "a", tokens=1000), Model(gated=True)
    async with desk_of(model, pool) as desk:
        call = asyncio.ensure_future(desk.ask("Hi"))
        await until(lambda: model.requests)
        with frozen(own_redis_server):
            model.gate.set()
            assert await call == "ok"
            with pytest.raises(DeadlineExceededError):
                await with_options(desk, deadline=0.1).ask("Hi")
    assert (await pool.remaining()).tokens == 985 and len(model.requests) == 1


def test_an_unsent_charge_outlives_its_loop_and_its_allowance(own_redis_server):
    def pool():
        return RedisAllowance(own_redis_server.url, "a", tokens=1000)

    def reply(request):
        own_redis_server.stop()
        return ModelResponse("ok", usage=Usage(10, 5))

    with TramaiEngine(FakeProvider(reply)) as engine, call_options(allowance=pool()):
        assert engine.create(Desk).say("Hi") == "ok"
    gc.collect()
    own_redis_server.start()
    assert asyncio.run(pool().remaining()).tokens == 985


async def test_one_for_each_request_shares_a_connection(own_redis_server):
    before = own_redis_server.ask("INFO", "stats")["total_connections_received"]
    for tenant in range(50):
        async with desk_of(Model(), RedisAllowance(own_redis_server.url, f"{tenant}", tokens=99)) as desk:
            await desk.ask("Hi")
    assert own_redis_server.ask("INFO", "stats")["total_connections_received"] == before + 2  # and INFO's


@pytest.mark.parametrize(
    "wrong",
    [{"name": ""}, {"name": 7}, {"tokens": None}, {"period": 0}, {"prefix": "{"}, {"url_or_client": {}}],
)
def test_mistakes_are_refused_at_once(url, wrong):
    with pytest.raises(ConfigurationError):
        RedisAllowance(**{"url_or_client": url, "name": "a", "tokens": 1} | wrong)
