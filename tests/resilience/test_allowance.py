"""Many calls on one allowance, over a socket."""

import asyncio
import contextlib

import pytest

from tests.support.server import HANG, Reply, Server, answer, chat_stream, error
from tests.support.services import KINDS, Desk, ask_by
from tramai import (
    Allowance,
    AllowanceExceededError,
    ConfigurationError,
    DeadlineExceededError,
    Price,
    ProviderError,
    TramaiEngine,
    with_options,
)
from tramai.providers import OpenAIProvider

INPUT = 5  # the estimate for "Hi"


def output_limit(request):
    return request.json.get("max_tokens") or request.json["max_completion_tokens"]


async def wordy(request):
    """A model that wants 45 tokens, and keeps to the limit that it is sent."""
    await asyncio.sleep(0.01)
    tokens = min(45, output_limit(request))
    return answer(request, "ok", usage=(INPUT, tokens), finish="stop" if tokens == 45 else "length")


@contextlib.asynccontextmanager
async def drawing_on(allowance, replies=wordy, **options):
    with Server(replies) as server:
        provider, prices = OpenAIProvider(base_url=server.url), {"m": Price(input=1000, output=1000)}
        async with TramaiEngine(provider, model="m", prices=prices) as engine:
            yield (
                with_options(engine.create(Desk), allowance=allowance, **{"deadline": 20, **options}),
                server,
            )


async def crowd(desk, size):
    calls = (ask_by(KINDS[n % len(KINDS)], desk) for n in range(size))
    return await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.parametrize("loops", [1, 4])
@pytest.mark.parametrize("max_tokens", [None, 45, 200])
@pytest.mark.parametrize("limit", [{"tokens": 1020}, {"cost": 1.02}], ids=["tokens", "cost"])
async def test_100_calls_spend_all_of_an_allowance_and_no_more(limit, max_tokens, loops):
    allowance = Allowance(**limit)
    async with drawing_on(allowance, max_tokens=max_tokens) as (desk, server):
        crowds = (asyncio.to_thread(asyncio.run, crowd(desk, 100 // loops)) for _ in range(loops))
        outcomes = [outcome for each in await asyncio.gather(*crowds) for outcome in each]
    assert outcomes.count("ok") == 20
    assert sum(isinstance(outcome, AllowanceExceededError) for outcome in outcomes) == 80
    assert sum(INPUT + min(45, output_limit(request)) for request in server.requests) == 1020
    left = allowance.remaining_tokens if "tokens" in limit else allowance.remaining_cost
    assert left == pytest.approx(0)


async def test_nested_allowances_are_all_charged_in_either_order():
    tenant, job = Allowance(cost=10), Allowance(tokens=500)
    async with drawing_on(None, max_tokens=45) as (desk, _):
        desks = [
            with_options(with_options(desk, allowance=outer), allowance=inner)
            for outer, inner in [(tenant, job), (job, tenant)]
        ]
        outcomes = await asyncio.gather(*(crowd(each, 20) for each in desks))
    assert sum(each.count("ok") for each in outcomes) == 10
    assert (job.remaining_tokens, tenant.remaining_cost) == (0, pytest.approx(9.5))
    assert job._held_tokens == tenant._held_tokens == 0


async def test_calls_that_are_cancelled_or_tire_of_waiting_leave_no_reservation():
    allowance = Allowance(tokens=1000)
    async with drawing_on(allowance, [Reply(before=HANG), wordy]) as (desk, server):
        tasks = [asyncio.create_task(desk.ask("Hi")) for _ in range(10)]
        await server.until(lambda: server.requests)
        with pytest.raises(DeadlineExceededError):
            await with_options(desk, deadline=0.05).ask("Hi")
        for task in reversed(tasks):
            task.cancel()
        await asyncio.wait(tasks)
        await desk.ask("Hi")
    assert [output_limit(request) for request in server.requests] == [995, 990]


async def test_a_stream_closed_early_is_charged_an_estimate_and_frees_the_rest():
    allowance = Allowance(tokens=1000)
    async with drawing_on(allowance, [chat_stream(["a" * 40, HANG]), wordy]) as (desk, _):
        async with desk.stream("Hi") as stream:
            await stream.start()
        assert allowance.remaining_tokens == 1000 - INPUT - 10
        assert await desk.ask("Hi") == "ok"


async def test_refused_requests_are_free():
    allowance = Allowance(tokens=1000)
    async with drawing_on(allowance, [error(503), error(400), wordy]) as (desk, _):
        with pytest.raises(ProviderError):
            await desk.ask("Hi")
        await desk.ask("Hi")
    assert allowance.remaining_tokens == 950


async def test_a_cost_limit_needs_a_price():
    async with drawing_on(Allowance(cost=1), model="unpriced") as (desk, server):
        with pytest.raises(ConfigurationError, match="no known price"):
            await desk.ask("Hi")
    assert server.requests == []


@pytest.mark.parametrize("limits", [{}, {"tokens": -1}, {"tokens": 1.5}, {"cost": float("nan")}])
def test_bad_limits_are_refused(limits):
    with pytest.raises(ConfigurationError):
        Allowance(**limits)
