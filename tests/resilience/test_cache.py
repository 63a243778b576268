import asyncio
import json
import threading
from typing import Protocol

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.server import HANG, Server, chat
from tests.support.services import Desk, Person, Recorder, ask_by
from tramai import (
    Allowance,
    DeadlineExceededError,
    Image,
    InMemoryResponseCache,
    ModelResponse,
    ProviderError,
    Redactor,
    Result,
    StructuredOutputError,
    TramaiEngine,
    TruncatedOutputError,
    Usage,
    ai_service,
    operation,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.testing import FakeProvider, delayed
from tramai_memory import MessageWindowChatMemory

ADA = Person(name="Ada", age=36)


class PlainCache(dict):
    def put(self, key, value, ttl):
        self[key], self.ttl, self.thread = value, ttl, threading.current_thread()


class AsyncCache(PlainCache):
    async def get(self, key):
        return super().get(key)

    async def put(self, key, value, ttl):
        super().put(key, value, ttl)


def cached(engine, **options):
    return with_options(engine.create(Desk), cacheable=True, **options)


def slow(reply, seconds=10):
    async def answer(request):
        await asyncio.sleep(seconds)
        return reply

    return FakeProvider(answer)


async def started(*calls):
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.sleep(0.01)
    return tasks


def test_the_default_cache_drops_the_expired_and_the_least_recently_used():
    time = 0
    cache = InMemoryResponseCache(2, clock=lambda: time)
    cache.put("a", b"1", 10)
    cache.put("b", b"2", None)
    cache.get("a")
    cache.put("c", b"3", None)
    assert [cache.get(key) for key in "abc"] == [b"1", None, b"3"]
    time = 10
    assert [cache.get(key) for key in "abc"] == [None, None, b"3"]


@pytest.mark.parametrize("kind", ["async", "blocking"])
@pytest.mark.parametrize("store", [PlainCache, AsyncCache])
async def test_a_users_cache_holds_json_and_answers_the_second_call(kind, store):
    cache, seen = store(), Recorder()
    async with TramaiEngine(FakeProvider(["Hello"]), model="m", cache=cache, observers=[seen]) as engine:
        assert [await ask_by(kind, cached(engine, cache_ttl=7)) for _ in range(2)] == ["Hello"] * 2
    assert [json.loads(value)["text"] for value in cache.values()] == ["Hello"] and cache.ttl == 7
    assert (cache.thread.name == "tramai-worker") == (store is PlainCache)
    miss, hit = seen.reports
    assert (miss.cached, hit.cached, hit.attempts, hit.usage, hit.route) == (
        (False, True, 0, Usage(0, 0), miss.route)
    )
    assert len(seen.named("cache.hit")) == 1


async def keys_after(*changes):
    """How many entries there are after one call for each set of changes."""
    cache = AsyncCache()
    for change in changes:
        options = dict(change)
        fake = FakeProvider([ADA])
        fake.endpoint = options.pop("endpoint", "here")
        method, text = options.pop("method", "ask"), options.pop("text", "Hi 1")
        interceptors = options.pop("interceptors", [])
        async with TramaiEngine(fake, model="m", cache=cache, interceptors=interceptors) as engine:
            await getattr(cached(engine, **options), method)(text)
    return len(cache)


class Passes:
    def intercept_response(self, context, response):
        return response


class Signs:
    def intercept_request(self, context, messages):
        return messages * context.metadata["times"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"text": "Hi 2"}),
        ({}, {"endpoint": "there"}),
        ({}, {"model": "other"}),
        ({}, {"model": ["m", "spare"]}),
        ({}, {"temperature": 0}),
        ({}, {"max_tokens": 500}),
        ({}, {"extra_body": {"fake": {"seed": 1}}}),
        ({}, {"namespace": "acme"}),
        ({}, {"method": "person"}),
        ({}, {"interceptors": [Passes()]}),
        ({"interceptors": [Redactor("x", "#")]}, {"interceptors": [Redactor("y", "#")]}),
        ({"interceptors": [Redactor("x", "#")]}, {"interceptors": [Redactor("x", "?")]}),
        ({"interceptors": [Redactor(r"\d", "#")]}, {"interceptors": [Redactor(r"\d", "#")], "text": "Hi 2"}),
        tuple({"interceptors": [Signs()], "metadata": {"times": times}} for times in (1, 2)),
    ],
)
async def test_what_can_change_the_answer_is_in_the_key(first, second):
    assert await keys_after(first, second, first, second) == 2


async def test_what_cannot_change_the_answer_is_not_in_the_key():
    changes = [{"timeout": 5}, {"deadline": 50}, {"provider_retries": 0}, {"metadata": {"user": 1}}]
    assert await keys_after({}, *changes, {"method": "reported"}, {"allowance": Allowance(tokens=9999)}) == 1


async def test_attachments_are_in_the_key():
    @ai_service(cacheable=True)
    class Viewer(Protocol):
        @operation("Describe it.")
        async def describe(self, image: Image) -> str: ...

    async with TramaiEngine(FakeProvider(["one", "two"]), model="m") as engine:
        describe = engine.create(Viewer).describe
        answers = [await describe(Image.from_bytes(data)) for data in (b"GIF8a", b"GIF8b", b"GIF8a")]
    assert answers == ["one", "two", "one"]


async def test_every_caller_gets_an_object_of_its_own():
    async with TramaiEngine(FakeProvider(["not JSON", ADA]), model="m") as engine:
        desk = cached(engine)
        people = await asyncio.gather(*(desk.person("Hi") for _ in range(3)))
        people[0].age = 0
        people.append(await desk.person("Hi"))
    assert people[1:] == [ADA] * 3 and len(set(map(id, people))) == 4


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (ProviderError("No.", status=400), ProviderError),
        ("not JSON", StructuredOutputError),
        (ModelResponse(ADA.model_dump_json(), finish_reason="length"), TruncatedOutputError),
    ],
)
async def test_failures_are_not_cached(reply, error):
    cache = AsyncCache()
    async with TramaiEngine(FakeProvider([reply, ADA]), model="m", cache=cache) as engine:
        desk = cached(engine, max_repairs=0)
        with pytest.raises(error):
            await desk.person("Hi")
        assert not cache and await desk.person("Hi") == ADA


@pytest.mark.parametrize(
    ("kind", "options"),
    [("async", {"cacheable": True, "conversation_id": "c"}), ("stream", {"cacheable": True}), ("async", {})],
)
async def test_conversations_streams_and_unmarked_calls_are_not_cached(kind, options):
    cache, memory = AsyncCache(), MessageWindowChatMemory()
    async with TramaiEngine(FakeProvider(["one", "two"]), model="m", cache=cache, memory=memory) as engine:
        desk = with_options(engine.create(Desk), **options)
        assert [await ask_by(kind, desk) for _ in range(2)] == ["one", "two"]
    assert not cache


@pytest.mark.parametrize(
    "stored",
    [b"", b"\x80\x04junk", 7, *(b'{"version":%d,"text":"{}","route":null,"mode":null}' % n for n in (1, 2))],
)
async def test_an_unusable_entry_is_a_miss_and_an_event(stored):
    cache, seen = PlainCache(), Recorder()
    cache.get = lambda key: stored
    async with TramaiEngine(FakeProvider([ADA]), model="m", cache=cache, observers=[seen]) as engine:
        assert await cached(engine).person("Hi") == ADA
    assert len(seen.named("cache.failed")) == 1


@pytest.mark.parametrize(("hangs", "deadline"), [(False, 600), (True, 600), (True, 2)])
@virtual_time
async def test_a_broken_or_hanging_cache_is_a_miss_and_an_event(hangs, deadline):
    class Broken:
        async def get(self, *arguments):
            await asyncio.sleep(9999 if hangs else 0)
            raise OSError

        put = get

    seen, start = Recorder(), now()
    engine = timed_engine(FakeProvider(["Hello"]), model="m", cache=Broken(), observers=[seen])
    assert await cached(engine, deadline=deadline).ask("Hi") == "Hello"
    assert [event["operation"] for event in seen.named("cache.failed")] == ["get", "put"]
    assert now() - start < 11


async def test_a_plain_cache_that_hangs_does_not_block_the_loop():
    cache, gate = PlainCache(), threading.Event()
    cache.get = lambda key: gate.wait()
    async with TramaiEngine(FakeProvider(["Hello"]), model="m", cache=cache) as engine:
        try:
            assert await cached(engine, deadline=1).ask("Hi") == "Hello"
        finally:
            gate.set()


@pytest.mark.parametrize("cancelled", [0, 1])
async def test_100_calls_in_flight_send_one_request_even_if_the_first_is_cancelled(cancelled):
    reply, seen = chat("Hello"), Recorder()
    reply.before = threading.Event()
    with Server([reply]) as server:
        async with TramaiEngine(OpenAIProvider(base_url=server.url), model="m", observers=[seen]) as engine:
            desk = cached(engine)
            tasks = await started(*(desk.reported("Hi") for _ in range(100)))
            await server.until(lambda: server.requests)
            for task in tasks[:cancelled]:
                task.cancel()
                await asyncio.wait([task])
            reply.before.set()
            results: list[Result] = await asyncio.gather(*tasks[cancelled:])
    assert {result.value for result in results} == {"Hello"} and len(server.requests) == 1
    assert len(seen.reports) == len({context.call_id for context in seen.contexts}) == 100
    assert [report.usage for report in seen.reports if report.attempts] == [Usage(10, 5)]
    assert sum(report.cached for report in seen.reports) == 99 - cancelled


async def test_blocking_callers_share_a_request_with_no_cache_at_all():
    reply, seen = chat("Hello"), Recorder()
    reply.before = threading.Event()
    with Server([reply]) as server:
        provider = OpenAIProvider(base_url=server.url)
        async with TramaiEngine(provider, model="m", cache=None, observers=[seen]) as engine:
            tasks = await started(*(ask_by("blocking", cached(engine)) for _ in range(3)))
            await server.until(lambda: len(seen.contexts) == 3)
            reply.before.set()
            assert await asyncio.gather(*tasks) == ["Hello"] * 3


async def test_the_request_ends_when_its_last_waiter_leaves():
    with Server([HANG, "Hello"]) as server:
        async with TramaiEngine(OpenAIProvider(base_url=server.url), model="m") as engine:
            desk = cached(engine)
            tasks = await started(desk.ask("Hi"), desk.ask("Hi"))
            await server.until(lambda: server.requests)
            for task in tasks:
                assert server.in_flight == 1
                task.cancel()
                await asyncio.wait([task])
            await server.until(lambda: not server.connections)
            assert await desk.ask("Hi") == "Hello"


@pytest.mark.parametrize("deadlines", [(1, 60), (60, 1)])
@virtual_time
async def test_each_waiter_keeps_its_own_deadline(deadlines):
    fake = slow("Hello")
    engine = timed_engine(fake, model="m")
    tasks = await started(*(cached(engine, deadline=seconds).ask("Hi") for seconds in deadlines))
    with pytest.raises(DeadlineExceededError) as caught:
        await tasks[deadlines.index(1)]
    assert caught.value.report.duration == pytest.approx(1)
    assert await tasks[deadlines.index(60)] == "Hello" and len(fake.requests) == 1


@virtual_time
async def test_each_waiter_gets_an_error_of_its_own():
    fake = slow(ProviderError("No.", status=400))
    desk = cached(timed_engine(fake, model="m"))
    errors = await asyncio.gather(*(desk.ask("Hi") for _ in range(3)), return_exceptions=True)
    assert [error.status for error in errors] == [400] * 3 and len(set(map(id, errors))) == 3
    assert all(error.report.error is error for error in errors)
    assert sum(error.report.attempts for error in errors) == len(fake.requests) == 1


@virtual_time
async def test_only_calls_with_one_allowance_share_a_request_and_it_pays_once():
    fake = slow(ModelResponse("Hello", usage=Usage(10, 5)))
    engine, ours, theirs = timed_engine(fake, model="m"), Allowance(tokens=9999), Allowance(tokens=9999)
    await asyncio.gather(*(cached(engine, allowance=each).ask("Hi") for each in (ours, ours, ours, theirs)))
    assert len(fake.requests) == 2 and ours.remaining_tokens == theirs.remaining_tokens == 9999 - 15


def slow_then_busy_then(reply):
    """Fails after a second with a hint of 10 s, and then answers."""
    return FakeProvider([delayed(1, ProviderError("Busy.", status=429, retry_after=10)), reply])


@virtual_time
async def test_a_shared_request_takes_the_later_deadline():
    engine = timed_engine(slow_then_busy_then("Hello"), model="m")
    hurried, patient = (cached(engine, deadline=seconds).ask("Hi") for seconds in (5, 60))
    first, second = await asyncio.gather(hurried, patient, return_exceptions=True)
    assert (type(first), second) == (DeadlineExceededError, "Hello")


@virtual_time
async def test_a_shared_request_hands_its_observers_over_when_its_first_caller_leaves():
    engine, first, second = timed_engine(slow_then_busy_then("Hello"), model="m"), Recorder(), Recorder()
    hurried = cached(engine, deadline=5, observers=[first]).ask("Hi")
    patient = cached(engine, observers=[second]).ask("Hi")
    await asyncio.gather(hurried, patient, return_exceptions=True)
    assert (len(first.failures), first.responses) == (1, [])
    assert (second.failures, [each.content for each in second.responses]) == ([], ["Hello"])
