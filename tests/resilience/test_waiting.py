"""What a call waits for, for how long, and whom it keeps waiting meanwhile."""

import asyncio
from typing import Protocol

import pytest

from tests.support.clock import timed_engine, virtual_time
from tests.support.routes import Timed, desk_on, down, outcomes
from tests.support.services import Desk, Recorder, collect
from tramai import (
    Allowance,
    CallEvent,
    CircuitBreaker,
    CircuitOpenError,
    DeadlineExceededError,
    ModelResponse,
    ProviderError,
    RoutesExhaustedError,
    Stream,
    TramaiEngine,
    Usage,
    ai_service,
    operation,
    with_options,
)
from tramai.core.call_events import Reasoning
from tramai.testing import FakeProvider, delayed, streamed, tool_call
from tramai_memory import MessageWindowChatMemory


def one_slot(reply):
    provider = FakeProvider(lambda request: "fine" if request.messages[-1].content == "Judge" else reply)
    provider.max_concurrency = 1
    return provider


@pytest.mark.parametrize("allowance", [None, 5000])
@virtual_time
async def test_a_call_made_while_reading_a_stream_does_not_wait_for_its_reader(allowance):
    desk = timed_engine(one_slot("one two three")).create(Desk)
    desk = with_options(desk, allowance=allowance and Allowance(tokens=allowance), deadline=5)
    assert [await desk.ask("Judge") async for _ in desk.stream("Write")] == ["fine"] * 3


def test_a_blocking_call_made_while_reading_a_blocking_stream_does_not_wait_either():
    with TramaiEngine(one_slot("one two three")) as engine:
        desk = with_options(engine.create(Desk), deadline=60)
        assert [desk.say("Judge") for _ in desk.pieces("Write")] == ["fine"] * 3


@pytest.mark.parametrize(("size", "fits"), [(1_000_000, True), (1_100_000, False)])
@virtual_time
async def test_a_stream_is_read_one_megabyte_ahead_and_then_named_by_whoever_waits_for_it(size, fits):
    desk = timed_engine(one_slot(streamed(*["x" * 1000] * (size // 1000)))).create(Desk)
    stream = desk.stream("Write")
    first = await anext(stream)
    [nested] = await asyncio.gather(with_options(desk, deadline=5).ask("Judge"), return_exceptions=True)
    assert nested == "fine" if fits else "open stream of Desk.stream" in str(nested)
    assert len(first + "".join(await collect(stream))) == size
    assert await desk.ask("Judge") == "fine"


@virtual_time
async def test_a_reply_that_was_read_ahead_runs_no_tool_and_stores_no_turn_until_it_is_read():
    ran, memory = [], MessageWindowChatMemory()

    async def refund() -> str:
        """Pay it back."""
        return ran.append(True) or "done"

    with_tool = ModelResponse("One moment please", [tool_call("refund")], finish_reason="tool_calls")
    for reply in (with_tool, "one two three"):
        desk = timed_engine(FakeProvider([reply]), memory=memory).create(Desk)
        async with with_options(desk, tools=[refund], conversation_id="c").stream("Hi") as stream:
            await anext(stream)
            await asyncio.sleep(60)
    assert (ran, memory.history("c")) == ([], [])


@pytest.mark.parametrize("rate_limit", [None, 1000])
@virtual_time
async def test_a_hold_on_one_model_leaves_the_slots_and_the_allowance_to_the_others(rate_limit):
    def reply(request):
        limited = ProviderError("Wait.", status=429, retry_after=25)
        return delayed(0.1, limited if request.model == "limited" else "ok")

    provider = FakeProvider(reply)
    provider.max_concurrency, provider.requests_per_minute = 2, rate_limit
    desk = with_options(timed_engine(provider).create(Desk), allowance=Allowance(tokens=500), max_tokens=100)
    backlog = asyncio.ensure_future(outcomes(with_options(desk, model="limited"), 6))
    await asyncio.sleep(1)
    assert await with_options(desk, model="healthy", deadline=1).ask("Hi") == "ok"
    await backlog


@virtual_time
async def test_a_streamed_probe_closes_the_breaker_at_its_first_piece():
    a = Timed(down(), streamed(delayed(1, "first "), delayed(100, "last")), "ok")
    desk = desk_on(a, circuit_breaker=CircuitBreaker(failure_threshold=1), options={"provider_retries": 0})
    await outcomes(desk, 1)
    await asyncio.sleep(30)
    probe = asyncio.ensure_future(collect(desk.stream("Hi")))
    await asyncio.sleep(0.5)
    with pytest.raises(CircuitOpenError):
        await desk.ask("Hi")
    await asyncio.sleep(1)
    assert (await desk.ask("Hi"), await probe) == ("ok", ["first ", "last"])


@virtual_time
async def test_reasoning_is_a_first_piece_too():
    @ai_service
    class Thinker(Protocol):
        @operation("Think.")
        def think(self) -> Stream[CallEvent[str]]: ...

    class Thinks(Timed):
        async def stream(self, request):
            yield Reasoning("Let me see.")
            yield await asyncio.sleep(50, ModelResponse("Done."))

    engine = timed_engine(Thinks(down(), "ok"), circuit_breaker=CircuitBreaker(failure_threshold=1))
    desk = with_options(engine.create(Desk), provider_retries=0)
    await outcomes(desk, 1)
    await asyncio.sleep(30)
    probe = asyncio.ensure_future(collect(engine.create(Thinker).think()))
    await asyncio.sleep(1)
    assert await desk.ask("Hi") == "ok"
    await probe


def limited(*replies, **limits):
    provider = Timed(*replies)
    vars(provider).update(limits)
    return provider


@pytest.mark.parametrize("limits", [{"requests_per_minute": 2}, {"tokens_per_minute": 2100}])
@virtual_time
async def test_calls_whose_turn_at_a_rate_limit_would_come_too_late_take_a_free_fallback(limits):
    a, b = limited(ModelResponse("main", usage=Usage(5, 1024)), **limits), Timed("spare")
    assert await outcomes(desk_on(a, b, options={"deadline": 90}), 6) == ["main"] * 4 + ["spare"] * 2
    assert (a.times, b.times) == ([0, 0, 60, 60], [0, 0])


@virtual_time
async def test_a_fallback_that_is_no_freer_is_not_taken():
    a, b = limited("main", requests_per_minute=1), limited("spare", requests_per_minute=1)
    first, second, third = await outcomes(desk_on(a, b, options={"deadline": 10}), 3)
    assert (first, second) == ("main", "spare")
    assert "rate limit of a" in str(third)


@virtual_time
async def test_a_rate_limit_holds_for_requests_that_waited_for_a_slot():
    a = limited(70, 1, requests_per_minute=2, max_concurrency=1)
    assert await outcomes(desk_on(a), 5) == ["ok"] * 5
    assert a.times == [0, 70, 71, 130, 131]


class SlowMemory(MessageWindowChatMemory):
    async def load(self, id):
        await asyncio.sleep(99)


async def look_up() -> str:
    """Find it."""
    return await asyncio.sleep(99, "found")


@pytest.mark.parametrize(
    ("limits", "options", "words"),
    [
        ({}, {}, "a reply from a:m"),
        ({"max_concurrency": 1}, {}, "a free slot of a"),
        ({"max_concurrency": 1, "requests_per_minute": 9}, {}, "a free slot of a"),
        ({"requests_per_minute": 1}, {}, "its turn at the rate limit of a"),
        ({"requests_per_minute": 1}, {"cacheable": True, "timeout": 99}, "its turn at the rate limit of a"),
        ({}, {"allowance": Allowance(tokens=5000)}, r"room in Allowance\(tokens=5000"),
        ({}, {"conversation_id": "c"}, "the chat memory"),
    ],
)
@virtual_time
async def test_a_deadlines_error_names_what_the_call_was_waiting_for(limits, options, words):
    desk = desk_on(limited(50, **limits), options=options, memory=SlowMemory())
    first = asyncio.ensure_future(desk.ask("First"))
    await asyncio.sleep(1)
    with pytest.raises(DeadlineExceededError, match=f"waiting for {words}"):
        await with_options(desk, deadline=5).ask("Second")
    first.cancel()
    await asyncio.wait([first])


@virtual_time
async def test_a_deadlines_error_names_a_slow_tool_or_a_slow_reader():
    desk = desk_on(Timed(tool_call("look_up"), "one two"), options={"deadline": 5, "tools": [look_up]})
    with pytest.raises(DeadlineExceededError, match="waiting for the tool look_up"):
        await desk.ask("Hi")
    stream = desk.stream("Hi")
    await anext(stream)
    await asyncio.sleep(6)
    with pytest.raises(DeadlineExceededError, match="own reader"):
        await collect(stream)


@pytest.mark.parametrize(
    ("declared", "callers", "opens"), [(20, 1, False), (None, 1, False), (1, 1, True), (1, 2, True)]
)
@virtual_time
async def test_a_timeout_below_the_declared_one_does_not_count_against_the_breaker(declared, callers, opens):
    @ai_service(timeout=declared, provider_retries=0)
    class Patient(Protocol):
        @operation("Answer.")
        async def ask(self) -> str: ...

    recorder, breaker = Recorder(), CircuitBreaker(failure_threshold=1)
    engine = timed_engine(Timed(5), circuit_breaker=breaker, observers=[recorder])
    with pytest.raises(RoutesExhaustedError, match="Timed out"):
        await with_options(engine.create(Patient), timeout=callers).ask()
    assert bool(recorder.named("circuit.opened")) is opens
