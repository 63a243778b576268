"""Pools and hedges, with state that other processes share."""

import pytest

from tests.support.services import Desk
from tramai import Pool, ProviderError, ProviderRegistry, TramaiEngine, with_options
from tramai.redis import RedisAllowance, RedisSharedState
from tramai.testing import FakeProvider, delayed


@pytest.mark.parametrize("cause", ["hold", "rate limit"])
async def test_a_member_that_another_process_found_full_is_passed_over(url, prefix, cause):
    a, b = (
        FakeProvider([ProviderError("Wait.", status=429, retry_after=25) if cause == "hold" else "a"]),
        FakeProvider(lambda _: "b"),
    )
    a.requests_per_minute = None if cause == "hold" else 1
    registry, state = ProviderRegistry({"a": a, "b": b}), RedisSharedState(url, prefix=prefix)
    async with TramaiEngine(registry, model=["a:m", "b:m"], shared_state=state) as engine:
        await with_options(engine.create(Desk), provider_retries=0).ask("Hi")
    async with TramaiEngine(registry, model=Pool({"a:m": 100, "b:m": 1}), shared_state=state) as engine:
        desk = with_options(engine.create(Desk), deadline=20)
        assert [await desk.ask("Hi") for _ in range(3)] == ["b"] * 3
    assert len(a.requests) == 1


@pytest.mark.parametrize(("tokens", "attempts"), [(150, 1), (1000, 2)])
async def test_a_hedge_needs_room_in_a_shared_allowance(url, prefix, tokens, attempts):
    allowance = RedisAllowance(url, "team", tokens=tokens, prefix=prefix)
    async with TramaiEngine(FakeProvider([delayed(0.2 if attempts == 1 else 60, "ok"), "ok"])) as engine:
        desk = with_options(engine.create(Desk), allowance=allowance, max_tokens=100, hedge_after=0.01)
        report = (await desk.reported("Hi")).report
    assert (report.attempts, (await allowance.remaining()).tokens) == (
        attempts,
        tokens - report.usage.total_tokens,
    )
