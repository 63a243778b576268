"""Faults of real servers, met with default settings."""

import asyncio
import contextlib
import email.utils
import logging
import time
import traceback

import pytest

from tests.support.clock import timed_engine
from tests.support.server import HANG, Reply, Server, answer, chat_stream, error, sse
from tests.support.services import KINDS, Desk, Recorder, ask_by, collect
from tramai import (
    DeadlineExceededError,
    ProviderError,
    ProviderRegistry,
    RoutesExhaustedError,
    TramaiEngine,
    TruncatedOutputError,
    with_options,
)
from tramai.providers import AnthropicProvider, OpenAIProvider

KEY = "sk-test-4f9c2b7e8d1a4c6b9e0f"
FORMATS = {
    "chat": lambda url: OpenAIProvider(api_key=KEY, base_url=url),
    "responses": lambda url: OpenAIProvider(api_key=KEY, base_url=url, api="responses"),
    "messages": lambda url: AnthropicProvider(api_key=KEY, base_url=url),
}


@contextlib.asynccontextmanager
async def serving(*replies, format="chat", make=TramaiEngine, **options):
    """An engine with a route, and a server, for each of `replies`."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(each)) for each in replies]
        providers = {f"p{n}": FORMATS[format](server.url) for n, server in enumerate(servers)}
        models = [f"{name}:m" for name in providers]
        async with make(ProviderRegistry(providers), model=models, **options) as engine:
            yield engine, engine.create(Desk), *servers


@pytest.mark.parametrize(
    "hint",
    [
        lambda: {"retry-after": "0.3"},
        lambda: {"retry-after-ms": "300"},
        lambda: {"retry-after": email.utils.formatdate(time.time() + 1.5, usegmt=True)},
    ],
    ids=["seconds", "milliseconds", "date"],
)
async def test_a_servers_hint_holds_every_caller(hint):
    recorder = Recorder()
    replies = [lambda _: error(429, headers=hint()), "ok", "ok", "ok"]
    async with serving(replies, observers=[recorder]) as (_, desk, server):
        first = asyncio.create_task(desk.ask("Hi"))
        await server.until(lambda: recorder.failures)
        assert await asyncio.gather(first, ask_by("blocking", desk), ask_by("stream", desk)) == ["ok"] * 3
    refused, *later = server.requests
    assert all(request.time - refused.time >= 0.3 for request in later)


@pytest.mark.parametrize("kind", KINDS)
async def test_an_empty_account_is_not_retried_and_the_next_route_is_tried(kind):
    async with serving(error(429, code="insufficient_quota"), "spare") as (_, desk, primary, _):
        assert (await ask_by(kind, desk), len(primary.requests)) == ("spare", 1)


async def test_a_dead_primary_is_left_alone_and_later_probed_once():
    ahead = 0
    timed = {"make": timed_engine, "clock": lambda: time.monotonic() + ahead}
    async with serving(error(503), "spare", **timed) as (_, desk, primary, _):

        async def worker():
            return [await desk.ask("Hi") for _ in range(10)]

        async def load():
            assert await asyncio.gather(*(worker() for _ in range(20))) == [["spare"] * 10] * 20
            return len(primary.requests)

        until_open = await load()
        assert until_open <= 22 * 4
        assert await load() == until_open
        ahead = 31
        assert await load() == until_open + 1


@pytest.mark.parametrize("format", FORMATS)
async def test_a_stream_without_its_end_marker_is_an_error_and_repeats_nothing(format):
    pieces = []
    async with serving(lambda r: answer(r, "half", end=False), "spare", format=format) as (
        _,
        desk,
        primary,
        spare,
    ):
        with pytest.raises(ProviderError):
            async for piece in desk.stream("Hi"):
                pieces.append(piece)
    assert (pieces, len(primary.requests), spare.requests) == (["half"], 1, [])


@pytest.mark.parametrize("kind", ["stream", "blocking stream"])
@pytest.mark.parametrize(
    ("format", "event"),
    [
        ("chat", {"error": {"message": "Busy.", "code": 503}}),
        ("responses", {"type": "error", "code": "server_error", "message": "Busy."}),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}),
    ],
)
async def test_a_stream_falls_back_on_an_error_event_before_its_first_piece(kind, format, event):
    async with serving(Reply(parts=[sse(event)]), "spare", format=format) as (_, desk, primary, _):
        assert (await ask_by(kind, desk), len(primary.requests)) == ("spare", 4)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_server_that_drips_meets_the_deadline(kind):
    async with serving(Reply(parts=[" ", 0.01] * 100_000)) as (_, desk, server):
        with pytest.raises(DeadlineExceededError):
            await ask_by(kind, with_options(desk, deadline=0.3))
        await server.until(lambda: server.connections == 0)


@pytest.mark.parametrize(
    ("format", "finish"), [("chat", "length"), ("responses", "max_output_tokens"), ("messages", "max_tokens")]
)
async def test_a_reply_cut_at_the_length_limit_is_an_error_even_if_it_parses(format, finish):
    text = '{"name": "A", "age": 1}'
    async with serving(lambda r: answer(r, text, finish=finish), format=format) as (_, desk, server):
        for call in (desk.person("Who?"), collect(desk.growing("Who?"))):
            with pytest.raises(TruncatedOutputError):
                await call
    assert len(server.requests) == 2


@pytest.mark.parametrize("format", FORMATS)
async def test_junk_inside_a_200_is_retried(format):
    junk = [Reply("<html>Bad gateway</html>"), Reply(""), Reply("null"), Reply({"choices": 1, "content": 1})]
    async with serving(junk * 2, format=format) as (_, desk, server):
        for kind in ("async", "stream"):
            with pytest.raises(RoutesExhaustedError) as caught:
                await ask_by(kind, desk)
            assert caught.value.retryable
    assert len(server.requests) == 8


async def by_break(desk):
    async for _ in desk.stream("Hi"):
        break


async def by_aclose(desk):
    stream = desk.stream("Hi")
    await anext(stream)
    await stream.aclose()
    return stream


async def by_cancelling(desk):
    stream = desk.stream("Hi")
    await stream.start()
    reader = asyncio.create_task(collect(stream))
    await asyncio.sleep(0)
    reader.cancel()
    await asyncio.wait([reader])
    return stream


async def by_blocking_break(desk):
    for _ in desk.pieces("Hi"):
        break


@pytest.mark.parametrize("leave", [by_break, by_aclose, by_cancelling, by_blocking_break])
async def test_leaving_a_stream_frees_its_connection_and_completes_it_once(leave):
    recorder = Recorder()
    async with serving(chat_stream(["one", HANG]), observers=[recorder]) as (_, desk, server):
        _still_held = await leave(desk)
        await server.until(lambda: server.connections == 0 and recorder.reports)
    (report,) = recorder.reports
    assert isinstance(report.error, asyncio.CancelledError)
    assert report.usage.output_tokens > 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "reply",
    [error(401, f"Bad key {KEY}"), Reply(f"<p>{KEY}</p>"), Reply(parts=[sse({"error": {"message": KEY}})])],
)
async def test_an_echoed_key_appears_nowhere(kind, reply, caplog):
    caplog.set_level(logging.DEBUG)
    recorder = Recorder()
    async with serving(reply, observers=[recorder]) as (engine, desk, _):
        with pytest.raises(ProviderError) as caught:
            await ask_by(kind, with_options(desk, provider_retries=0))
        shown = (
            caught.value,
            vars(caught.value),
            vars(recorder),
            engine,
            engine._runtime.router.providers,
            desk,
        )
    assert "tramai.call" in caplog.text
    assert KEY not in repr(shown) + "".join(traceback.format_exception(caught.value)) + caplog.text
