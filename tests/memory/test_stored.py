"""What holds for SQLite and Redis alike."""

import contextlib
import subprocess
import sys
from typing import Protocol

import pytest

from tests.memory.turns import turn
from tramai import (
    ConfigurationError,
    ConversationId,
    Message,
    StoreError,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
)
from tramai.concurrency.threads import call_plugin
from tramai.testing import FakeProvider

WRITER = """
import asyncio, sys, tramai_memory
from tramai import Message
from tramai.concurrency.threads import call_plugin
memory = tramai_memory.{opening}
async def write(name, count, padding):
    for n in range(int(count)):
        text = f"{{name}} {{n}}" + " " * int(padding)
        await call_plugin(memory.append, "a", [Message("user", text), Message("assistant", text)])
        print(n, flush=True)
print("ready", flush=True)
asyncio.run(write(*input().split()))
"""


@contextlib.contextmanager
def writers(open_stored, count):
    opening = f"{open_stored.func.__name__}(*{open_stored.args}, **{open_stored.keywords})"
    command = [sys.executable, "-c", WRITER.format(opening=opening)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]
        for process in processes:
            stack.callback(process.kill)
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * count
        yield processes


async def numbers(memory, name):
    messages = await call_plugin(memory.history, "a")
    assert messages == [each for message in messages[::2] for each in turn(message.content)]
    return [int(n) for who, n in (message.content.split() for message in messages[::2]) if who == str(name)]


async def test_turns_from_several_processes_are_all_kept(open_stored):
    with writers(open_stored, 3) as processes:
        for name, process in enumerate(processes):
            print(name, 60, 0, file=process.stdin)
        assert [process.wait() for process in processes] == [0, 0, 0]
    assert [await numbers(open_stored(), name) for name in range(3)] == [list(range(60))] * 3


async def test_a_killed_process_leaves_whole_turns_and_all_it_confirmed(open_stored):
    confirmed = []
    with writers(open_stored, 3) as processes:
        for name, process in enumerate(processes):
            print(name, 1000, 100_000, file=process.stdin)
            lines = [process.stdout.readline() for _ in range(3 + name)]
            process.kill()
            confirmed.append(len(lines + process.stdout.readlines()))
    for name, count in enumerate(confirmed):
        assert await numbers(open_stored(), name) in (list(range(count)), list(range(count + 1)))


@ai_service
class Chat(Protocol):
    @operation("{{ text }}")
    def say(self, session: ConversationId, text: str) -> str: ...


def test_a_new_engine_goes_on_within_each_namespace(open_stored):
    for namespace, text in (("x", "a"), ("y", "b"), ("x", "c")):
        provider = FakeProvider([text])
        with (
            TramaiEngine(provider, model="m", memory=open_stored()) as engine,
            call_options(namespace=namespace),
        ):
            engine.create(Chat).say("chat", text)
    assert list(provider.requests[0].messages) == [*turn("a"), Message("user", "c")]
    with TramaiEngine(provider, memory=open_stored()) as engine:
        with call_options(namespace="x"):
            assert engine.run_blocking(engine.history("chat")) == turn("a") + turn("c")
            engine.run_blocking(engine.forget("chat"))
            assert engine.run_blocking(engine.history("chat")) == []
        with call_options(namespace="y"):
            assert engine.run_blocking(engine.history("chat")) == turn("b")


def test_a_call_fails_if_its_turn_cannot_be_stored(open_stored):
    memory = open_stored()
    provider = FakeProvider(lambda request: memory.close() or "hello")
    with (
        TramaiEngine(provider, model="m", memory=memory) as engine,
        pytest.raises(StoreError, match="closed"),
    ):
        engine.create(Chat).say("chat", "hello")


@pytest.mark.parametrize(
    ("window", "kept"),
    [
        ({}, 20),
        ({"max_messages": 1}, 1),
        ({"max_messages": 10**30}, 150),
        ({"max_messages": 10**30, "max_tokens": 500}, 100),
    ],
)
async def test_any_window_can_be_loaded_from_what_is_kept(open_stored, window, kept):
    messages, writer = [Message("user", str(n)) for n in range(150)], open_stored(max_messages=1)
    for message in messages:
        await call_plugin(writer.append, "a", [message])
    assert await call_plugin(open_stored(**window).load, "a") == messages[-kept:]


async def test_a_vendors_own_data_is_not_stored(open_stored):
    memory = open_stored()
    await call_plugin(memory.append, "a", [Message("assistant", "a", provider_data=["signed"], route="x:y")])
    assert await call_plugin(memory.load, "a") == [Message("assistant", "a")]


async def test_a_turn_that_could_not_be_read_back_is_refused(open_stored):
    memory = open_stored()
    with pytest.raises(ConfigurationError, match=r"messages\.1\.content"):
        await call_plugin(memory.append, "a", [Message("user", "a"), Message("assistant", None)])
    assert await call_plugin(memory.load, "a") == []
