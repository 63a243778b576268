"""What a reply that breaks off is charged, and what becomes of connections that die or lose their loop."""

import asyncio
import contextlib
import json

import pytest

from tests.support.server import DROP, HANG, Reply, Server
from tests.support.services import Desk, ask_by
from tramai import Allowance, AllowanceExceededError, ProviderError, TramaiEngine, TramaiError, with_options
from tramai.providers import AnthropicProvider, OpenAIProvider

PROMPT = "The tram is late. " * 200
FAILURE = {"error": {"message": "Overloaded.", "type": "server_error"}}
THOUGHT = {"choices": [{"delta": {"reasoning": "Let me see."}}]}
STARTED = {"type": "message_start", "message": {"usage": {"input_tokens": 7777, "output_tokens": 1}}}


def events(*each):
    return [f"data: {json.dumps(one)}\n\n" if isinstance(one, dict) else one for one in each]


@contextlib.asynccontextmanager
async def desk_at(server, api="chat", **options):
    provider = AnthropicProvider(base_url=server.url, api_key="test") if api == "messages" else None
    async with TramaiEngine(provider or OpenAIProvider(base_url=server.url, api=api), model="m") as engine:
        yield with_options(engine.create(Desk), **{"provider_retries": 0, **options})


@pytest.mark.parametrize(
    ("api", "kind", "reply", "is_charged"),
    [
        ("chat", "async", Reply(parts=['{"choices":[{"message":', DROP]), True),
        ("chat", "async", Reply("<html>"), True),
        ("chat", "async", Reply(FAILURE), False),
        ("chat", "async", Reply(FAILURE, status=503), False),
        ("chat", "async", DROP, False),
        ("chat", "stream", Reply(parts=events(THOUGHT, DROP)), True),
        ("chat", "stream", Reply(parts=events(THOUGHT, FAILURE)), True),
        ("chat", "stream", Reply(parts=events(FAILURE)), False),
        ("responses", "stream", Reply(parts=events({"type": "response.created"}, DROP)), True),
        ("responses", "stream", Reply(parts=events({"type": "response.created"}, FAILURE)), False),
        (
            "responses",
            "stream",
            Reply(parts=events({"type": "response.reasoning_text.delta"}, FAILURE)),
            True,
        ),
    ],
)
async def test_a_200_is_charged_its_estimate_unless_it_holds_only_the_vendors_error(
    api, kind, reply, is_charged
):
    with Server(reply) as server:
        async with desk_at(server, api) as desk:
            with pytest.raises(ProviderError) as caught:
                await ask_by(kind, desk, PROMPT)
    tokens = caught.value.report.usage.input_tokens
    assert tokens > 700 if is_charged else tokens == 0


@pytest.mark.parametrize("end", [DROP, HANG])
async def test_a_stream_that_breaks_off_or_is_left_is_charged_the_servers_count(end):
    text = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Well"}}
    with Server(Reply(parts=events(STARTED, text, end))) as server:
        async with desk_at(server, "messages") as desk, desk.stream("Hi") as stream:
            await anext(stream)
            if end is DROP:
                with pytest.raises(ProviderError):
                    await anext(stream)
    assert stream.report.usage.input_tokens == 7777


async def test_replies_that_keep_breaking_off_use_up_the_allowance():
    with Server(Reply(parts=["{", DROP])) as server:
        async with desk_at(
            server, allowance=Allowance(tokens=1500), max_tokens=50, provider_retries=9
        ) as desk:
            with pytest.raises(AllowanceExceededError):
                await desk.ask(PROMPT)
    assert len(server.requests) == 1


async def test_a_reset_on_a_reused_connection_uses_no_retry_and_takes_a_new_connection():
    async def all_at_once(_):
        await server.until(lambda: len(server.requests) >= 5, 60)
        return "ok"

    with Server([all_at_once] * 5 + [DROP, "again"]) as server:
        async with desk_at(server) as desk:
            await asyncio.gather(*(desk.ask("Hi") for _ in range(5)))
            result = await desk.reported("Hi")
    assert (result.value, result.report.attempts, server.accepted) == ("again", 1, 6)


async def test_a_reset_after_the_first_byte_of_the_reply_is_a_failed_attempt():
    body, requests = b'{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}]}', []

    async def serve(reader, writer):
        for reply in (b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body), b"HTTP/1."):
            requests.append(await reader.readuntil(b"}]"))
            writer.write(reply)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        server.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with desk_at(server) as desk:
            await desk.ask("Hi")
            with pytest.raises(TramaiError):
                await desk.ask("Hi")
    assert len(requests) == 2


def test_loops_that_are_closed_by_hand_leave_no_connection():
    with Server() as server, TramaiEngine(OpenAIProvider(base_url=server.url), model="m") as engine:
        for _ in range(5):
            with contextlib.closing(asyncio.new_event_loop()) as loop:
                assert loop.run_until_complete(engine.create(Desk).ask("Hi")) == "ok"
        server.wait_until(lambda: (server.accepted, server.connections) == (5, 0))
