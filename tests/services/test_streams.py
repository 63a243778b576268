import asyncio

import pytest

from tests.support.services import Desk, Recorder, collect
from tramai import (
    Complete,
    ConfigurationError,
    ModelResponse,
    ProviderError,
    Stream,
    StreamFailure,
    Token,
    TramaiEngine,
    TramaiError,
    TruncatedOutputError,
)
from tramai.testing import FakeProvider


def desk(*replies, **options):
    return TramaiEngine(FakeProvider(replies), **options).create(Desk)


class Stalls(FakeProvider):
    async def stream(self, request):
        yield "one"
        await asyncio.Future()


async def test_a_text_stream_yields_pieces_and_then_has_a_report():
    stream = desk("one two").stream("Hi")
    assert isinstance(stream, Stream)
    assert stream.report is None
    assert await collect(stream) == ["one ", "two"]
    assert stream.report.attempts == 1
    assert await collect(stream) == []


def test_a_blocking_stream_yields_the_same():
    with TramaiEngine(FakeProvider(["one two"])) as engine, engine.create(Desk).pieces("Hi") as pieces:
        assert list(pieces) == ["one ", "two"]
        assert pieces.report.finish_reason == "stop"


async def test_chunks_end_with_one_complete():
    *tokens, end = await collect(desk("one two").chunks("Hi"))
    assert tokens == [Token("one "), Token("two")]
    assert end == Complete("one two", end.report.usage, end.report)


async def test_chunks_end_with_one_failure_after_the_last_piece():
    token, end = await collect(desk(ModelResponse("cut", finish_reason="length")).chunks("Hi"))
    assert token == Token("cut")
    assert isinstance(end, StreamFailure)
    assert isinstance(end.cause, TruncatedOutputError)


async def test_nothing_is_sent_or_observed_before_the_stream_is_read():
    provider, recorder = FakeProvider(["one two"]), Recorder()
    stream = TramaiEngine(provider, observers=[recorder]).create(Desk).stream("Hi")
    await asyncio.sleep(0)
    assert provider.requests == recorder.contexts == []
    await stream.start()
    await stream.start()
    assert len(provider.requests) == 1
    assert await collect(stream) == ["one ", "two"]


@pytest.mark.parametrize("method", ["stream", "chunks"])
async def test_start_raises_what_came_before_the_first_piece(method):
    with pytest.raises(ProviderError, match="Bad key"):
        await getattr(desk(ProviderError("Bad key", status=401)), method)("Hi").start()


async def test_a_blank_stream_is_asked_for_again():
    assert await collect(desk("\n", " one").stream("Hi")) == [" one"]


async def test_reading_on_after_a_cancellation_is_not_taken_for_the_end():
    stream = TramaiEngine(Stalls()).create(Desk).stream("Hi")
    assert await anext(stream) == "one"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.001)
    with pytest.raises(TramaiError, match="cancelled"):
        await anext(stream)


async def test_closing_the_engine_ends_its_streams_with_an_error():
    async with TramaiEngine(Stalls()) as engine:
        stream = engine.create(Desk).stream("Hi")
        await anext(stream)
    with pytest.raises(TramaiError, match="closed"):
        await anext(stream)


def test_a_provider_that_cannot_stream_is_a_mistake():
    class Plain:
        async def complete(self, request): ...

    with pytest.raises(ConfigurationError, match="cannot stream"):
        TramaiEngine(Plain()).create(Desk)
