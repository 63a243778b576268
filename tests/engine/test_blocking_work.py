"""Stores, validators and long texts run where they cannot hold up other calls."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import pytest
from pydantic import BaseModel, field_validator

from tests.support.clock import timed_engine
from tests.support.services import Desk, Recorder, collect
from tramai import (
    InMemoryResponseCache,
    Partial,
    Redactor,
    TramaiEngine,
    ai_service,
    batch,
    call_options,
    operation,
    with_options,
)
from tramai.concurrency.bounded_threads import MOST_THREADS
from tramai.redaction.editor import Editor
from tramai.testing import FakeProvider, streamed
from tramai_memory import MessageWindowChatMemory


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


class GatedMemory(MessageWindowChatMemory):
    def __init__(self):
        super().__init__()
        self.gate, self.threads, self.loaded = threading.Event(), set(), []

    def load(self, id):
        self.threads.add(threading.current_thread())
        self.gate.wait(60)
        self.loaded.append(id)
        return super().load(id)


async def test_calls_that_wait_on_a_store_take_a_bounded_number_of_threads():
    memory = GatedMemory()
    async with TramaiEngine(FakeProvider(lambda _: "ok"), memory=memory) as engine:
        desk = engine.create(Desk)
        calls = [
            asyncio.create_task(with_options(desk, conversation_id=str(n)).ask("Hi")) for n in range(300)
        ]
        await until(lambda: len(memory.threads) >= MOST_THREADS)
        assert await with_options(desk, cacheable=True).ask("Hi") == "ok"
        calls.pop().cancel()
        await asyncio.sleep(0)
        assert len(memory.threads) == MOST_THREADS
        memory.gate.set()
        assert await asyncio.gather(*calls) == ["ok"] * 299
    assert "299" not in memory.loaded
    assert threading.current_thread() not in memory.threads  # though its base class needs no thread


async def test_a_store_may_make_a_blocking_call_that_uses_the_same_store():
    everyone = threading.Barrier(MOST_THREADS)

    class Summarising(MessageWindowChatMemory):
        def load(self, id):
            if id != "inner":
                everyone.wait(60)
                with_options(desk, conversation_id="inner").say("Sum it up.")
            return []

    async with TramaiEngine(FakeProvider(lambda _: "ok"), memory=Summarising()) as engine:
        desk = engine.create(Desk)
        calls = [with_options(desk, conversation_id=str(n)).ask("Hi") for n in range(MOST_THREADS)]
        assert await asyncio.gather(*calls) == ["ok"] * MOST_THREADS


class HangingCache(InMemoryResponseCache):
    """Requests made while it `hangs` return only once they are released."""

    def __init__(self):
        super().__init__()
        self.hangs, self.asked, self.release = True, 0, threading.Event()

    def get(self, key):
        hangs, self.asked = self.hangs, self.asked + 1
        if hangs:
            self.release.wait(60)
        return super().get(key)


@pytest.mark.parametrize("comes_back_by", ["a late answer", "a new request"])
async def test_a_hung_cache_is_skipped_at_once_until_it_answers_again(monkeypatch, comes_back_by):
    cache, recorder, time = HangingCache(), Recorder(), [0.0]
    provider = FakeProvider(lambda _: "ok")
    async with timed_engine(provider, cache=cache, observers=[recorder], clock=lambda: time[0]) as engine:
        desk = with_options(engine.create(Desk), cacheable=True)
        with monkeypatch.context() as patch:
            patch.setattr("tramai.resilience.guarded_cache._PATIENCE", 0.3)
            assert await desk.ask("Hi") == "ok"
        assert [await desk.ask(str(n)) for n in range(50)] == ["ok"] * 50
        assert (cache.asked, len(recorder.named("cache.failed"))) == (1, 102)
        cache.hangs = False
        if comes_back_by == "a late answer":
            cache.release.set()
        else:
            time[0] += 2
        async with asyncio.timeout(60):
            while not (await desk.reported("Hi")).report.cached:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
    cache.release.set()


HOOK = [None]  # what the validator calls


class Checked(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def note(cls, name):
        return HOOK[0](name) or name


@ai_service
class Clerk(Protocol):
    @operation("{{ text }}")
    def one(self, text: str) -> Checked: ...

    @operation("{{ text }}")
    def items(self, text: str) -> Iterator[Checked]: ...

    @operation("{{ text }}")
    def growing(self, text: str) -> Iterator[Partial[Checked]]: ...

    @operation("{{ text }}")
    async def awaited(self, text: str) -> Checked: ...


@pytest.fixture
def validated_on():
    threads = []
    HOOK[0] = lambda _: threads.append(threading.current_thread())
    return threads


@pytest.fixture
def clerk():
    with TramaiEngine(FakeProvider(lambda request: request.messages[-1].content)) as engine:
        yield engine.create(Clerk)


def test_the_validators_of_blocking_calls_and_streams_run_on_the_callers_thread(clerk, validated_on):
    ada = '{"name": "Ada"}'
    assert [with_options(clerk, cacheable=True).one(ada).name for _ in range(2)] == ["Ada"] * 2
    assert [each.name for each in clerk.items(f"[{ada}, {ada}]")] == ["Ada"] * 2
    assert list(clerk.growing(ada))[-1].value.name == "Ada"
    assert set(validated_on) == {threading.current_thread()}


def test_eight_threads_validate_at_once_and_a_validator_may_call_a_service(clerk):
    everyone = threading.Barrier(8)

    def hook(name):
        if name != "inner":
            everyone.wait(60)
            return clerk.one('{"name": "inner"}').name

    HOOK[0] = hook
    with ThreadPoolExecutor(8) as pool:
        assert [each.name for each in pool.map(clerk.one, ['{"name": "outer"}'] * 8)] == ["inner"] * 8


def test_in_a_batch_a_blocking_methods_validator_may_block_too(clerk):
    HOOK[0] = lambda name: None if name == "inner" else clerk.one('{"name": "inner"}').name
    assert [each.value.name for each in batch(clerk.one, ['{"name": "outer"}'] * 3)] == ["inner"] * 3


@pytest.mark.parametrize("error", [KeyboardInterrupt, LookupError])
def test_what_a_validator_raises_reaches_the_caller_and_the_engine_goes_on(clerk, error):
    def hook(name):
        if name == "bad":
            raise error

    HOOK[0] = hook
    with pytest.raises(error):
        clerk.one('{"name": "bad"}')
    with pytest.raises(error):
        list(clerk.items('[{"name": "bad"}]'))
    assert clerk.one('{"name": "Ada"}').name == "Ada"


@pytest.mark.parametrize(("length", "on_the_loop"), [(10, True), (50_000, False)])
async def test_a_long_reply_is_parsed_off_the_loop(clerk, validated_on, length, on_the_loop):
    assert len((await clerk.awaited(f'{{"name": "{"x" * length}"}}')).name) == length
    assert (validated_on == [threading.current_thread()]) is on_the_loop


@pytest.mark.parametrize("method", ["ask", "stream"])
async def test_a_long_text_is_redacted_off_the_loop(monkeypatch, method):
    text, feed, on_the_loop = "secret " * 10_000, Editor.feed, []

    def noted(editor, piece, final=False):
        on_the_loop.append(len(piece) if threading.current_thread() is threading.main_thread() else 0)
        return feed(editor, piece, final=final)

    monkeypatch.setattr(Editor, "feed", noted)
    async with TramaiEngine(FakeProvider([streamed(text)]), interceptors=[Redactor("secret", "x")]) as engine:
        reply = getattr(engine.create(Desk), method)(text)
        assert "".join(await (reply if method == "ask" else collect(reply))) == "x " * 10_000
    assert max(on_the_loop) == 0


async def test_one_options_value_serves_overlapping_tasks():
    cheap, may_leave = call_options(model="small"), asyncio.Event()

    async def handle(leaves_first):
        with cheap:
            await (asyncio.sleep(0) if leaves_first else may_leave.wait())
            inside = await desk.ask("Hi")
        may_leave.set()
        return inside, await desk.ask("Hi")

    async with TramaiEngine(FakeProvider(lambda request: request.model), model="large") as engine:
        desk = engine.create(Desk)
        assert await asyncio.gather(handle(True), handle(False)) == [("small", "large")] * 2


def test_a_loop_thread_that_could_not_start_is_started_again(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    with TramaiEngine(FakeProvider(["ok"])) as engine:
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
            patch.setattr(threading.Thread, "start", refuse)
            engine.create(Desk).say("Hi")
        assert engine.create(Desk).say("Hi") == "ok"
