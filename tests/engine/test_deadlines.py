"""Neither a tool nor an observer can hold a call, or the engine's closing, for long."""

import asyncio
import contextlib
import contextvars

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.services import Desk, Recorder, ask_by
from tramai import DeadlineExceededError, tool, with_options
from tramai.testing import FakeProvider, delayed, tool_call


async def close(engine):
    """As `aclose`, without the thread that virtual time cannot wait for."""
    await engine._runtime.aclose()


def others():
    return asyncio.all_tasks() - {asyncio.current_task()}


async def stubborn() -> str:
    """Hangs, and so does its clean-up."""
    try:
        await asyncio.sleep(3600)
    finally:
        await asyncio.sleep(3600)
    return "found"


@pytest.mark.parametrize("kind", ["async", "stream"])
@virtual_time
async def test_a_tool_that_ignores_the_deadline_is_abandoned_and_cancelled_again_on_closing(kind):
    engine, started = timed_engine(FakeProvider([tool_call("stubborn")])), now()
    with pytest.raises(DeadlineExceededError, match="the tool stubborn"):
        await ask_by(kind, with_options(engine.create(Desk), tools=[stubborn], deadline=2))
    assert (now() - started, len(others())) == (7, 1)
    await close(engine)
    assert (now() - started, others()) == (7, set())


@virtual_time
async def test_the_model_goes_on_after_a_tool_that_ignores_its_own_timeout():
    @tool(timeout=1)
    async def query() -> str:
        """Look it up."""
        return await stubborn()

    provider, started = FakeProvider([tool_call("query"), "Sorry."]), now()
    engine = timed_engine(provider)
    assert await with_options(engine.create(Desk), tools=[query]).ask("Hi") == "Sorry."
    assert (now() - started, "timed out" in provider.requests[1].messages[-1].content) == (6, True)
    await close(engine)


@virtual_time
async def test_closing_does_not_hang_on_a_tool_that_never_ends():
    may_end = asyncio.Event()

    async def deaf() -> str:
        """Swallows every cancellation."""
        while not may_end.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await may_end.wait()
        return "late"

    engine, started = timed_engine(FakeProvider([tool_call("deaf")])), now()
    with pytest.raises(DeadlineExceededError):
        await with_options(engine.create(Desk), tools=[deaf], deadline=1).ask("Hi")
    await close(engine)
    may_end.set()
    assert now() - started == 7


class Slow(Recorder):
    def __init__(self, starting=0, completing=0):
        super().__init__()
        self.starting, self.completing = starting, completing

    async def on_call_started(self, context):
        return await asyncio.sleep(self.starting, self)

    async def on_call_completed(self, report):
        await asyncio.sleep(self.completing)
        self.reports.append(report)


@pytest.mark.parametrize(
    ("observers", "deadline", "seconds"),
    [
        ([{"completing": 99}], 600, 5),
        ([{"completing": 99}], 2, 3),
        ([{"starting": 99}], 600, 5),
        ([{"starting": 99}], 2, 3),
        ([{"starting": 3}, {"starting": 3, "completing": 3}], 600, 5),
    ],
)
@virtual_time
async def test_a_call_waits_for_hooks_five_seconds_in_all_and_one_past_its_deadline(
    observers, deadline, seconds
):
    slow, started = [Slow(**each) for each in observers], now()
    engine = timed_engine(FakeProvider(["ok"]), observers=slow)
    assert await with_options(engine.create(Desk), deadline=deadline).ask("Hi") == "ok"
    assert now() - started == seconds
    await asyncio.sleep(200)
    assert [(len(each.responses), len(each.reports)) for each in slow] == [(1, 1)] * len(slow)


@virtual_time
async def test_closing_gives_slow_hooks_five_seconds_and_then_cancels_them():
    late, hung = Slow(completing=9), Slow(starting=3600, completing=3600)
    engine = timed_engine(FakeProvider([delayed(1, "ok")]), observers=[late, hung])
    await engine.create(Desk).ask("Hi")
    await asyncio.sleep(5)
    started = now()
    await close(engine)
    assert (now() - started, len(late.reports), hung.reports, others()) == (5, 1, [], set())


async def test_what_an_async_start_sets_is_seen_by_the_call():
    span = contextvars.ContextVar("span", default="none")

    class Tracer:
        async def on_call_started(self, context):
            span.set("open")

    async with timed_engine(FakeProvider(lambda _: span.get()), observers=[Tracer()]) as engine:
        assert await engine.create(Desk).ask("Hi") == "open"
