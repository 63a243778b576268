"""Seeded mixes of faults, cancellations and concurrent callers."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing

import pytest

from tests.support.clock import timed_engine, virtual_time
from tests.support.server import DROP, HANG, Reply, Server, answer, error
from tests.support.services import Desk, Recorder, collect
from tramai import (
    Allowance,
    CircuitBreaker,
    ModelResponse,
    Pool,
    ProviderError,
    ProviderRegistry,
    TramaiEngine,
    TramaiError,
    Usage,
    with_options,
)
from tramai.engine.send.spending import Spending
from tramai.providers import OpenAIProvider

RETRIES, REPAIRS, ROUTES = 2, 1, 2


class Moody:
    max_concurrency = 4

    def __init__(self, rng):
        self.rng, self.open = rng, 0

    async def stream(self, request):
        rng, text = self.rng, request.messages[0].content
        self.open += 1
        try:
            await asyncio.sleep(rng.choice([0, 0.1, 1, 50]))
            fault = rng.choice([None, None, None, "status", "hint", "quota", "midway", "unended", "empty"])
            if fault in ("status", "hint", "quota"):
                hint = rng.choice([1, 100]) if fault == "hint" else None
                status = rng.choice([400, 429, 503, 503])
                raise ProviderError("No.", status=status, retry_after=hint, out_of_quota=fault == "quota")
            for piece in "" if fault == "empty" else text:
                yield await asyncio.sleep(rng.random(), piece)
                if fault == "midway":
                    raise ProviderError("Lost.", retryable=True)
            if fault != "unended":
                yield ModelResponse("" if fault == "empty" else text, usage=Usage(5, 5))
        finally:
            self.open -= 1

    async def complete(self, request):
        last = (await collect(self.stream(request)) or [None])[-1]
        if not isinstance(last, ModelResponse):
            raise ProviderError("Junk.", retryable=True, usage=Usage(5, 0))
        return last


async def drive(engine, rng, pace, hedge_after=None):
    """Run 40 callers, and check each outcome and all that the engine is left with."""
    allowance, recorder = Allowance(tokens=rng.choice([300, 3000])), Recorder()
    desk = with_options(
        engine.create(Desk),
        allowance=allowance,
        observers=[recorder],
        provider_retries=RETRIES,
        max_repairs=REPAIRS,
        hedge_after=hedge_after,
    )

    async def caller():
        await asyncio.sleep(rng.random() * 60 * pace)
        text = f"q{rng.randrange(8)}"
        limits = {"timeout": 10 * pace, "deadline": rng.choice([2, 20, 200]) * pace, "max_tokens": 40}
        mine = with_options(desk, cacheable=rng.random() < 0.5, cache_ttl=1e-9, **limits)
        call = mine.ask(text) if rng.random() < 0.6 else collect(mine.stream(text))
        try:
            assert "".join(await asyncio.wait_for(call, rng.choice([0.05, 1.5, 999, 999]) * pace)) == text
        except TramaiError as failure:
            assert failure.report.error is failure
        except TimeoutError:
            pass

    await asyncio.gather(*(caller() for _ in range(40)))
    assert len(recorder.reports) == len(recorder.contexts)
    assert max(Counter(context.call_id for context in recorder.contexts).values()) == 1
    most = ROUTES * (RETRIES + 1) * (REPAIRS + 1) * (2 if hedge_after else 1)
    assert max(report.attempts for report in recorder.reports) <= most
    assert allowance._tokens - allowance.remaining_tokens == sum(
        r.usage.total_tokens for r in recorder.reports
    )
    assert (allowance._held_tokens, allowance._queue.empty) == (0, True)
    assert not engine._runtime.flights.get(dict)
    for route in engine._runtime.router._routes.values():
        assert route.circuit._probed_by is None
        assert route.latency._in_flight == 0
        assert route.host.slots()._value == route.host.provider.max_concurrency
    assert asyncio.all_tasks() == {asyncio.current_task()}
    return recorder.reports


def setup(rng, providers, pace):
    breaker = CircuitBreaker(failure_threshold=2, open_duration=5 * pace, fail_fast=rng.random() < 0.5)
    registry = ProviderRegistry(dict(zip("ab", providers, strict=True)))
    return registry, {"model": ["a:m", "b:m"], "circuit_breaker": breaker}


@pytest.mark.parametrize("seed", range(100))
@virtual_time
async def test_every_call_ends_once_and_leaves_nothing_behind(seed):
    rng = random.Random(seed)
    providers = [Moody(rng), Moody(rng)]
    registry, options = setup(rng, providers, 1)
    await drive(timed_engine(registry, **options), rng, 1)
    assert [provider.open for provider in providers] == [0, 0]


class Billing(Moody):
    """Bills for its failures too, so that every attempt has a charge."""

    accepted = 0

    async def stream(self, request):
        self.accepted += 1
        try:
            async with aclosing(super().stream(request)) as reply:
                async for part in reply:
                    yield part
        except ProviderError as failure:
            failure.usage = Usage(5, 0)
            raise


@pytest.mark.parametrize("seed", range(120))
@virtual_time
async def test_pools_and_hedges_charge_every_attempt_and_leave_nothing_behind(seed, monkeypatch):
    rng, charges, charge = random.Random(seed), [], Spending.charge

    def noted(self, attempt):
        charge(self, attempt)
        charges.append(self.usage)

    monkeypatch.setattr(Spending, "charge", noted)
    providers = [Billing(rng), Billing(rng)]
    providers[0].requests_per_minute = rng.choice([None, 20])
    registry, options = setup(rng, providers, 1)
    if seed % 3:
        options["model"] = Pool({"a:m": 2, "b:m": 1})
    reports = await drive(timed_engine(registry, **options), rng, 1, None if seed % 3 == 2 else 0.5)
    assert [provider.open for provider in providers] == [0, 0]
    assert len(charges) == sum(each.accepted for each in providers) == sum(each.attempts for each in reports)
    assert sum(each.total_tokens for each in charges) == sum(each.usage.total_tokens for each in reports)


@pytest.mark.parametrize("seed", range(5))
async def test_no_request_is_left_open_on_a_real_server(seed):
    rng = random.Random(seed)

    def reply(request):
        whole = answer(request, request.json["messages"][0]["content"])
        cut = Reply(parts=[*(whole.parts or ["{"])[:1], rng.choice([DROP, HANG])])
        return rng.choice([whole, whole, whole, cut, error(503), error(400), Reply("null"), HANG, DROP])

    with Server(reply) as server:
        registry, options = setup(rng, [OpenAIProvider(base_url=server.url) for _ in "ab"], 0.01)
        if seed >= 3:
            options["model"] = Pool(["a:m", "b:m"])
        async with TramaiEngine(registry, **options) as engine:
            await drive(engine, rng, 0.01, 0.01 if seed >= 3 else None)
            await server.until(lambda: server.in_flight == 0)
        await server.until(lambda: server.connections == 0)
