"""The tests that every chat memory should pass."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any
from unittest import SkipTest

from tramai.concurrency.bounded_threads import call_store
from tramai.core.attachments import Document, Image
from tramai.core.messages import Message, ToolCall
from tramai.core.protocols.memory import scoped

__all__ = ["ChatMemoryContract"]

_ODD_TEXT = "\"'\\ {{ x }} %s \0 \r\n é 語 🙂 \u2028 \ud800"
_ODD_IDS = (
    *("", " ", "a", "A", "a ", "a:", "a:b", "a%3Ab", "a/b", "../a", "{}", "{a}", "}{", "*", "%", "_", "?"),
    *("1", "01", "1.0", "'; --", "a\0", "a\0b", "\n", "\xe9", "e\u0301", "語", "\ud800", "\ud801", "\ufffd"),
    *("x" * 100_000, "x" * 100_000 + "y", scoped("", "a"), scoped("a:b", "c"), scoped("a", "b:c")),
)


class _Store:
    """Calls a memory as the engine does."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory

    async def append(self, id: str, messages: Sequence[Message]) -> None:
        await call_store(self.memory.append, id, messages)

    async def clear(self, id: str) -> None:
        await call_store(self.memory.clear, id)

    async def read(self, id: str, method: str = "load") -> list[Message]:
        return [
            replace(message, attachments=tuple(message.attachments), tool_calls=tuple(message.tool_calls))
            for message in await call_store(getattr(self.memory, method), id)
        ]

    async def everything(self, id: str) -> list[Message]:
        return await self.read(id, "history" if hasattr(self.memory, "history") else "load")


def _test(check: Callable[[Any, _Store], Awaitable[None]]) -> Callable[[Any, Any], None]:
    """Make a plain test, which needs no pytest plugin."""

    async def run(self: Any, memory: Any) -> None:
        if hasattr(memory, "load"):
            return await check(self, _Store(memory))
        async with memory as opened:
            return await check(self, _Store(opened))

    @functools.wraps(check)
    def test(self: Any, memory: Any) -> None:
        asyncio.run(run(self, memory))

    return test


def _turn(name: object, size: int = 2) -> list[Message]:
    return [Message("assistant" if n % 2 else "user", f"{name}.{n}") for n in range(size)]


def _expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:  # pytest explains a bare `assert` only in test files
        raise AssertionError(f"{what}:\n  expected {wanted!r:.1000}\n  found    {found!r:.1000}")


def _expect_whole(messages: list[Message]) -> list[str]:
    names = [message.content.partition(".")[0] for message in messages[::2]]
    _expect(
        messages, [each for name in dict.fromkeys(names) for each in _turn(name)], "Whole turns, once each"
    )
    return names


class ChatMemoryContract:
    """The tests that a chat memory should pass. Subclass it under pytest.

    Give the subclass a fixture `memory` that returns an empty store, plain or async. If the store must be
    opened on the test's event loop, return an async context manager that gives it.

    Example:
        class TestMyMemory(ChatMemoryContract):
            @pytest.fixture
            def memory(self):
                return MyMemory()

    Attributes:
        max_messages: The store's window, at least 8, or `None` if it loads everything.
    """

    max_messages: int | None = 20

    @_test
    async def test_an_unknown_conversation_is_empty(self, memory: _Store) -> None:
        await memory.clear("a")
        await memory.append("b", [])
        _expect([await memory.read(id) for id in "abc"], [[], [], []], "Conversations with no turn")

    @_test
    async def test_turns_come_back_in_order_and_equal_ones_are_all_kept(self, memory: _Store) -> None:
        for name in "baac":
            await memory.append("a", _turn(name))
        _expect(await memory.read("a"), [each for name in "baac" for each in _turn(name)], "Four turns")

    @_test
    async def test_messages_come_back_whole(self, memory: _Store) -> None:
        attachments = (
            Image(data=bytes(range(256)), media_type="image/png"),
            Image.from_url("https://example.com/a.png"),
            Document(data=b"%PDF-1.7", media_type="application/pdf", name="é.pdf"),
            Document.from_url("https://example.com/a.pdf"),
        )
        calls = (ToolCall("1", "find", '{"b": 1.10,  "a": 2}'), ToolCall("2", "send", "{not JSON"))
        turn = [
            Message("user", _ODD_TEXT, attachments=attachments),
            Message("assistant", "", tool_calls=calls),
            Message("tool", "null", tool_call_id="1"),
            Message("tool", "Refused.", tool_call_id="2", is_error=True),
            Message("assistant", "long " * 100_000),
        ]
        await memory.append("a", turn)
        _expect(await memory.read("a"), turn, "A turn with tools and attachments")

    @_test
    async def test_no_id_reaches_another_conversation(self, memory: _Store) -> None:
        for n, id in enumerate(_ODD_IDS):
            await memory.append(id, _turn(n))
        for n, id in enumerate(_ODD_IDS):
            _expect(await memory.read(id), _turn(n), f"The conversation {id!r:.40}")
            await memory.clear(id)

    @_test
    async def test_a_cleared_conversation_starts_anew(self, memory: _Store) -> None:
        await memory.append("a", _turn("old"))
        await memory.clear("a")
        _expect(await memory.everything("a"), [], "After clear")
        await memory.append("a", _turn("new"))
        _expect(await memory.read("a"), _turn("new"), "The first turn after clear")

    @_test
    async def test_callers_lists_are_not_shared_with_the_store(self, memory: _Store) -> None:
        await memory.append("a", turn := _turn("a"))
        turn.clear()
        if isinstance(loaded := await call_store(memory.memory.load, "a"), list):
            loaded.clear()
        _expect(await memory.read("a"), _turn("a"), "After the caller emptied its lists")

    @_test
    async def test_the_window_drops_whole_turns_and_keeps_the_newest(self, memory: _Store) -> None:
        if (size := self.max_messages) is None:
            raise SkipTest("The store has no window.")
        for name, length in (("a", 3), ("b", size - 2), ("c", 2)):
            await memory.append("a", _turn(name, length))
        _expect(await memory.read("a"), _turn("b", size - 2) + _turn("c"), "A window that is just full")
        await memory.append("a", _turn("d"))
        _expect(await memory.read("a"), _turn("c") + _turn("d"), "A window with room for part of a turn")
        await memory.append("a", _turn("e", size + 1))
        _expect(await memory.read("a"), _turn("e", size + 1), "A turn that is larger than the window")

    @_test
    async def test_history_reaches_past_the_window(self, memory: _Store) -> None:
        if not hasattr(memory.memory, "history"):
            raise SkipTest("The store has no history method.")
        names = [str(n) for n in range(self.max_messages or 20)]
        for name in names:
            await memory.append("a", _turn(name))
        _expect(_expect_whole(await memory.everything("a")), names, "The history")

    @_test
    async def test_concurrent_turns_are_all_kept_and_never_interleaved(self, memory: _Store) -> None:
        async def talk(name: str) -> None:
            await memory.append("a", _turn(name))
            _expect_whole(await memory.read("a"))

        count = 40 if hasattr(memory.memory, "history") else (self.max_messages or 80) // 2
        names = sorted(map(str, range(count)))
        await asyncio.gather(*map(talk, names))
        _expect(sorted(_expect_whole(await memory.everything("a"))), names, "Concurrent turns")

    @_test
    async def test_a_cancelled_turn_is_stored_whole_or_not_at_all(self, memory: _Store) -> None:
        for steps in range(30):
            task = asyncio.create_task(memory.append(f"a{steps}", _turn(steps)))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            await memory.append(f"a{steps}", _turn("next"))
            names = _expect_whole(await memory.read(f"a{steps}"))
            _expect(set(names) - {str(steps)}, {"next"}, "The turn after a cancelled one")
