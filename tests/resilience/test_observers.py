"""What observers are told, and that they can do no harm."""

import asyncio

import pytest

from tests.support.server import HANG, Server, chat_stream
from tests.support.services import KINDS, Desk, Recorder, ask_by
from tramai import Observation, ProviderError, TramaiEngine, with_options
from tramai.providers import OpenAIProvider
from tramai.testing import FakeProvider

HOOKS = [name for name in vars(Observation) if name.startswith("on_")]
BUMPY = [ProviderError("Busy", status=503), "no", {"name": "Ada", "age": 36}]


def observer(hook_for):
    hooks = {name: staticmethod(hook_for(name)) for name in HOOKS}
    return type("Custom", (), {**hooks, "on_call_started": lambda self, context: self})()


@pytest.mark.parametrize("kind", KINDS)
async def test_each_kind_of_call_starts_and_completes_once(kind):
    seen = Recorder()
    async with TramaiEngine(FakeProvider([BUMPY[0], "Hello"]), observers=[seen]) as engine:
        await ask_by(kind, with_options(engine.create(Desk), namespace="acme", metadata={"user": 7}))
    (context,), (report,) = seen.contexts, seen.reports
    assert (context.service, context.namespace, context.metadata) == ("Desk", "acme", {"user": 7})
    assert (report.attempts, report.error) == (2, None)
    assert (len(seen.requests), len(seen.failures), len(seen.responses)) == (2, 1, 1)


async def test_a_cache_hit_is_a_call_of_its_own():
    seen = Recorder()
    async with TramaiEngine(FakeProvider(["Hello"])) as engine:
        desk = with_options(engine.create(Desk), cacheable=True, observers=[seen])
        assert await desk.ask("Hi") == await desk.ask("Hi")
    assert [report.cached for report in seen.reports] == [False, True]
    assert len({context.call_id for context in seen.contexts}) == 2
    assert len(seen.named("cache.hit")) == 1


@pytest.mark.parametrize("kind", ["async", "stream"])
async def test_a_cancelled_call_completes_once(kind):
    seen = Recorder()
    with Server(chat_stream(["a", HANG])) as server:
        async with TramaiEngine(OpenAIProvider(base_url=server.url), model="m", observers=[seen]) as engine:
            task = asyncio.create_task(ask_by(kind, engine.create(Desk)))
            await server.until(lambda: server.requests)
            task.cancel()
            await asyncio.wait([task])
    assert [type(report.error) for report in seen.reports] == [asyncio.CancelledError]


@pytest.mark.parametrize("slow", [[], HOOKS, HOOKS[::2], HOOKS[1::2]], ids=["plain", "async", "even", "odd"])
async def test_plain_and_async_hooks_run_in_order(slow):
    order = []

    def hook_for(name):
        async def later(*_):
            await asyncio.sleep(0.002)
            order.append(name)

        return later if name in slow else lambda *_: order.append(name)

    async with TramaiEngine(FakeProvider(BUMPY), observers=[observer(hook_for)]) as engine:
        await engine.create(Desk).person("Who?")
        words = " ".join(name.rpartition("_")[2] for name in order)
    assert words == (
        "event request failure event event request response failure event request response completed"
    )


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_hook_that_raises_is_logged_and_harms_nobody(is_async, caplog):
    def fail(*_):
        raise RuntimeError("broken hook")

    async def fail_later(*_):
        fail()

    seen, unstartable = Recorder(), Recorder()
    hook = unstartable.on_call_started = fail_later if is_async else fail
    observers = [unstartable, observer(lambda _: hook), seen]
    async with TramaiEngine(FakeProvider(BUMPY), observers=observers) as engine:
        assert (await engine.create(Desk).person("Who?")).name == "Ada"
    assert len(seen.reports) == 1
    assert all(f"hook={name}" in caplog.text for name in [*HOOKS, "on_call_started"])
    assert "broken hook" in caplog.text


async def test_a_stuck_observer_holds_up_neither_the_call_nor_other_observers(monkeypatch):
    monkeypatch.setattr("tramai.engine.hooks.observers.PATIENCE", 0.05)
    gate, done = asyncio.Event(), []

    async def note(*_):
        done.append(True)

    observers = [observer(lambda _: lambda *_: gate.wait()), observer(lambda _: note)]
    async with TramaiEngine(FakeProvider(["Hello"]), observers=observers) as engine:
        assert await engine.create(Desk).ask("Hi") == "Hello"
    assert len(done) == 4
    gate.set()
    await asyncio.sleep(0.01)
