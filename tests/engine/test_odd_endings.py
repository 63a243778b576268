import asyncio
import functools
import sys
from typing import Annotated, Protocol

import pytest
from pydantic import AfterValidator

from tests.support.services import Desk, Recorder, collect
from tramai import (
    CircuitOpenError,
    ConfigurationError,
    ModelResponse,
    ProviderError,
    RoutesExhaustedError,
    ToolCall,
    TramaiEngine,
    TramaiError,
    ai_service,
    batch,
    operation,
    with_options,
)
from tramai.testing import FakeProvider

CALLS_ACT = ModelResponse("", [ToolCall("1", "act", '{"n": 1}')])


@pytest.mark.parametrize("method", ["say", "pieces"])
def test_a_tool_that_exits_reaches_its_caller_and_leaves_the_engine_working(method):
    def act(n: int) -> str:
        sys.exit(n)

    with TramaiEngine(FakeProvider([CALLS_ACT, "Yes"])) as engine:
        desk = with_options(engine.create(Desk), tools=[act])
        with pytest.raises(SystemExit):
            list(getattr(desk, method)("Hi"))
        assert desk.say("Hi") == "Yes"


def test_a_blocking_stream_says_that_its_engine_closed():
    with TramaiEngine(FakeProvider(["a b c"])) as engine:
        pieces = engine.create(Desk).pieces("Hi")
        next(pieces)
    with pytest.raises(TramaiError, match="engine closed"):
        next(pieces)


async def test_a_blocking_close_stops_the_streams_of_other_loops():
    with TramaiEngine(FakeProvider(["a b c"])) as engine:
        stream = engine.create(Desk).stream("Hi")
        await anext(stream)
    with pytest.raises(TramaiError, match="engine closed"):
        await collect(stream)


async def test_a_providers_own_open_breaker_is_a_failure_like_any_other():
    provider = FakeProvider(lambda _: CircuitOpenError("Open further on.", retryable=True))
    with pytest.raises(RoutesExhaustedError):
        await with_options(TramaiEngine(provider).create(Desk), provider_retries=0).ask("Hi")
    assert len(provider.requests) == 1


async def test_a_caller_whose_validator_refuses_a_shared_reply_asks_for_itself():
    def even(n):
        if n % 2:
            raise ValueError("It must be even.")
        return n

    @ai_service(cacheable=True)
    class Numbers(Protocol):
        @operation("Pick.")
        async def any(self) -> int: ...

        @operation("Pick.")
        async def strict(self) -> Annotated[int, AfterValidator(even)]: ...

    numbers = TramaiEngine(FakeProvider([1, 2])).create(Numbers)
    assert await asyncio.gather(numbers.any(), numbers.strict()) == [1, 2]


async def test_text_with_a_lone_surrogate_is_cached_as_it_is_sent():
    model = FakeProvider(["a", "b"])
    desk = with_options(TramaiEngine(model).create(Desk), cacheable=True)
    assert [await desk.ask(text) for text in ("x\ud800", "y\ud800", "x\ud801")] == ["a", "b", "a"]
    assert model.requests[0].messages[-1].content.endswith("x\ufffd")


async def test_a_memoised_function_is_a_tool():
    @functools.cache
    def act(n: int) -> int:
        return n + 1

    provider = FakeProvider([CALLS_ACT, "Done"])
    await with_options(TramaiEngine(provider).create(Desk), tools=[act]).ask("Hi")
    assert provider.requests[1].messages[-1].content == "2"


async def test_a_batch_does_not_repeat_a_call_that_ran_a_tool():
    ran = []

    def act(n: int) -> None:
        ran.append(n)

    provider = FakeProvider([CALLS_ACT, ProviderError("Down.", status=503), CALLS_ACT, "Done"])
    desk = with_options(TramaiEngine(provider).create(Desk), tools=[act], provider_retries=0)
    [outcome] = await collect(batch(desk.ask, ["Hi"]))
    assert isinstance(outcome.error, RoutesExhaustedError)
    assert ran == [1]


def test_a_batch_stops_when_its_engine_closes():
    with TramaiEngine(FakeProvider(lambda _: "Yes")) as engine:
        outcomes = iter(batch(engine.create(Desk).say, ["Hi"] * 100, concurrency=2))
        next(outcomes)
    with pytest.raises(ConfigurationError, match="engine is closed"):
        list(outcomes)


async def test_a_stream_can_be_closed_from_another_loop():
    async with TramaiEngine(FakeProvider(["a b c"])) as engine:
        stream = engine.create(Desk).stream("Hi")
        await anext(stream)
        await asyncio.to_thread(engine.run_blocking, stream.aclose())
        assert await collect(stream) == []


def test_an_observers_class_is_not_taken_for_an_observer():
    with pytest.raises(ConfigurationError, match="list of instances"):
        TramaiEngine(FakeProvider(), observers=[Recorder])


@pytest.mark.parametrize("reply", [ModelResponse("Half", finish_reason="max_tokens"), ModelResponse(None)])
async def test_a_providers_malformed_response_is_no_answer(reply):
    with pytest.raises(ConfigurationError, match="finish_reason"):
        await TramaiEngine(FakeProvider([reply])).create(Desk).ask("Hi")


async def test_text_that_came_only_with_the_response_is_streamed_too():
    class Lagging(FakeProvider):
        async def stream(self, request):
            yield "One"
            yield ModelResponse("One two")

    assert await collect(TramaiEngine(Lagging()).create(Desk).stream("Hi")) == ["One", " two"]
