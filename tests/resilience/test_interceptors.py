import logging
import traceback
from dataclasses import replace

import pytest

from tests.support.server import HANG, Server, chat_stream
from tests.support.services import KINDS, Desk, Recorder, ask_by, collect
from tramai import (
    ConfigurationError,
    ModelResponse,
    ProviderError,
    Redactor,
    RefusalError,
    StructuredOutputError,
    TramaiEngine,
    TruncatedOutputError,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory

HIDE = Redactor(r"hunter\d", "#")


def interceptor(**hooks):
    return type("Custom", (), {f"intercept_{name}": staticmethod(hook) for name, hook in hooks.items()})()


def engine_with(replies, *interceptors, **options):
    provider = FakeProvider(replies) if isinstance(replies, list) else replies
    return TramaiEngine(provider, model="m", interceptors=interceptors, **options)


class Tag:
    def __init__(self, tag):
        self.tag, self.requests, self.responses = tag, [], []

    def intercept_request(self, context, messages):
        self.requests += messages
        return [replace(message, content=message.content + self.tag) for message in messages]

    def intercept_response(self, context, response):
        self.responses.append(response)
        return replace(response, content=response.content + self.tag)


class AsyncTag(Tag):
    async def intercept_request(self, context, messages):
        return super().intercept_request(context, messages)

    async def intercept_response(self, context, response):
        return super().intercept_response(context, response)


class StreamTag(Tag):
    async def intercept_stream(self, context, pieces):
        async for piece in pieces:
            yield piece
        yield self.tag


@pytest.mark.parametrize("kind", KINDS)
async def test_requests_pass_in_order_and_responses_in_reverse(kind):
    fake, seen = FakeProvider(["Hello there"]), Recorder()
    async with engine_with(fake, StreamTag("1"), Tag("2"), AsyncTag("3"), observers=[seen]) as engine:
        assert await ask_by(kind, engine.create(Desk)) == seen.responses[0].content == "Hello there321"
    assert fake.requests[0].messages[0].content == "Hi123"


@pytest.mark.parametrize("kind", KINDS)
async def test_a_message_passes_once_despite_retries_and_history(kind):
    fake, tag = FakeProvider([ProviderError("Busy.", status=503), "one", "two"]), Tag("!")
    async with engine_with(fake, tag, memory=MessageWindowChatMemory()) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c")
        await ask_by(kind, desk, "a")
        await ask_by(kind, desk, "b")
    assert [message.content for message in fake.requests[-1].messages] == ["a!", "one!", "b!"]
    assert len(tag.requests) == len(tag.responses) == 2


async def test_corrections_pass_and_responses_pass_before_parsing():
    fake, tag = FakeProvider(['{"name": "Ada"', '{"name": "Ada", "age": 36']), Tag("}")
    async with engine_with(fake, tag) as engine:
        assert (await engine.create(Desk).person("Hi")).age == 36
    assert [message.content[:10] for message in tag.requests] == ["Hi", "Your reply"]
    assert fake.requests[1].messages[-1].content == tag.requests[1].content + "}"


async def test_a_cache_hit_is_not_intercepted_again():
    tag = Tag("!")
    async with engine_with(["Hello"], tag) as engine:
        desk = with_options(engine.create(Desk), cacheable=True)
        assert [await desk.ask("Hi"), await desk.ask("Hi")] == ["Hello!"] * 2
    assert (len(tag.requests), len(tag.responses)) == (2, 1)


async def test_a_response_only_interceptor_holds_a_stream_back():
    replies = [chat_stream(["one ", 0.01, "two"]), chat_stream(["one ", "two"], end=False)]
    with Server(replies) as server:
        async with engine_with(OpenAIProvider(base_url=server.url), Tag("!")) as engine:
            desk = with_options(engine.create(Desk), provider_retries=0)
            assert await collect(desk.stream("Hi")) == ["one two!"]
            with pytest.raises(ProviderError):
                await anext(desk.stream("Hi"))


async def test_what_a_stream_hook_yields_is_what_is_kept():
    async def first_word(context, pieces):
        yield (await anext(pieces)).upper()

    memory = MessageWindowChatMemory()
    async with engine_with(["one two three"], interceptor(stream=first_word), memory=memory) as engine:
        token, end = await collect(with_options(engine.create(Desk), conversation_id="c").chunks("Hi"))
    assert token.text == end.text == memory.load("c")[-1].content == "ONE "
    assert end.usage.output_tokens > 0


async def test_a_stream_hook_cannot_pass_off_a_broken_stream_as_whole():
    async def swallow(context, pieces):
        try:
            async for piece in pieces:
                yield piece
        except ProviderError:
            return

    with Server([chat_stream(["one "], end=False)]) as server:
        async with engine_with(OpenAIProvider(base_url=server.url), interceptor(stream=swallow)) as engine:
            with pytest.raises(ProviderError):
                await ask_by("stream", engine.create(Desk))


@pytest.mark.parametrize("kind", KINDS)
async def test_memory_cache_observers_and_logs_hold_only_intercepted_text(kind, caplog):
    class Cache(dict):
        def put(self, key, value, ttl):
            self[key] = value

    caplog.set_level(logging.DEBUG, "tramai")
    reply = ModelResponse("It is hunter2", provider_data={"text": "hunter2"})
    cache, memory, seen = Cache(), MessageWindowChatMemory(), Recorder()
    async with engine_with([reply] * 2, HIDE, cache=cache, memory=memory, observers=[seen]) as engine:
        for options in ({"conversation_id": "c"}, {"cacheable": True}):
            assert await ask_by(kind, with_options(engine.create(Desk), **options), "hunter1?") == "It is #"
    kept = repr([cache, memory.load("c"), vars(seen), caplog.text])
    assert "It is #" in kept and "hunter" not in kept


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("finish", "error"),
    [("stop", StructuredOutputError), ("length", TruncatedOutputError), ("refusal", RefusalError)],
)
async def test_errors_hold_only_intercepted_text(streams, finish, error):
    seen, reply = Recorder(), ModelResponse('[{"name": "Ada", "age": "hunter2"}]', finish_reason=finish)
    async with engine_with([reply] * 3, HIDE, observers=[seen]) as engine:
        desk = engine.create(Desk)
        with pytest.raises(error) as caught:
            await (collect(desk.people("Hi")) if streams else desk.person("Hi"))
    kept = repr([traceback.format_exception(caught.value), vars(caught.value), vars(seen)])
    assert "#" in kept and "hunter2" not in kept


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hook", ["request", "response"])
@pytest.mark.parametrize("error", [ValueError("No."), TimeoutError(), ProviderError("No.", status=503)])
async def test_an_exception_fails_the_call_and_is_not_retried(kind, hook, error):
    def refuse(context, value):
        raise error

    fake, seen = FakeProvider(["Hello"]), Recorder()
    async with engine_with(fake, interceptor(**{hook: refuse}), observers=[seen]) as engine:
        with pytest.raises(type(error)):
            await ask_by(kind, engine.create(Desk))
    [report] = seen.reports
    assert report.error is error
    assert len(fake.requests) == (report.usage.output_tokens > 0) == (hook == "response")


async def test_an_exception_in_a_stream_hook_frees_the_connection():
    async def refuse(context, pieces):
        yield await anext(pieces)
        raise PermissionError

    with Server([chat_stream(["one ", HANG])]) as server:
        async with engine_with(OpenAIProvider(base_url=server.url), interceptor(stream=refuse)) as engine:
            with pytest.raises(PermissionError):
                await ask_by("stream", engine.create(Desk))
            await server.until(lambda: not server.connections)


async def yields_bytes(context, pieces):
    yield b"Hello"


async def returns_text(context, pieces):
    return "Hello"


def plain_generator(context, pieces):
    yield "Hello"


@pytest.mark.parametrize(
    ("hook", "function"),
    [
        ("request", lambda context, messages: None),
        ("request", lambda context, messages: ["Hi"]),
        ("response", lambda context, response: response.content),
        ("stream", yields_bytes),
        ("stream", returns_text),
        ("stream", plain_generator),
    ],
)
async def test_a_hook_that_gives_the_wrong_thing_is_named(hook, function):
    async with engine_with(["Hello"], interceptor(**{hook: function})) as engine:
        with pytest.raises(ConfigurationError, match=f"Custom.intercept_{hook} must"):
            await ask_by("stream", engine.create(Desk))


@pytest.mark.parametrize("thing", [Tag, object(), print])
def test_what_is_no_interceptor_is_refused(thing):
    with pytest.raises(ConfigurationError, match="is no interceptor"):
        engine_with([], thing)
