"""`Stream`: a streamed call, read with `async for`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Self, TypeVar

from tramai.concurrency.bounded_threads import LONG_TEXT, off_the_loop
from tramai.core.results import CallReport
from tramai.engine.call import Call
from tramai.engine.streams.cursor import Cursor

T_co = TypeVar("T_co", covariant=True)

_EVENT_WEIGHT = 64  # reading an event costs about as much as this many of its characters


class Stream(AsyncIterator[T_co]):
    """The pieces of one reply, to read with `async for`. A method that returns a stream makes it.

    Nothing is sent before `start()` or the first iteration. Iterating raises the call's error, if it fails.
    """

    def __init__(self, call: Call) -> None:
        self._cursor = Cursor(call)
        self._work_done = 0  # in characters, since other tasks last had a turn

    @property
    def report(self) -> CallReport | None:
        """How the call went, once the stream has ended or was closed."""
        return self._cursor.call.tally.report

    async def start(self) -> None:
        """Send the request and wait for the first piece, which iteration then yields.

        Raises:
            TramaiError: The call failed before its first piece. A web handler can still answer with an error.
        """
        cursor = self._cursor
        if not cursor.has_started:
            await self._fill()
        if cursor.error is not None and not cursor.events.yielded:
            raise cursor.error

    async def __anext__(self) -> T_co:
        cursor = self._cursor
        await self._fill()
        return cursor.items.popleft() if cursor.items else cursor.ending(StopAsyncIteration)  # type: ignore[return-value]

    async def _fill(self) -> None:
        cursor = self._cursor
        waiting = cursor.events.waiting
        while not cursor.items and not cursor.ended:
            if not waiting:
                self._work_done = 0
                await cursor.wait()
                continue
            size = len(waiting[0]) if isinstance(waiting[0], str) else 0
            self._work_done += size + _EVENT_WEIGHT
            if self._work_done < LONG_TEXT:
                cursor.take()
            else:
                await self._share_the_loop(is_long=size >= LONG_TEXT - _EVENT_WEIGHT)

    async def _share_the_loop(self, *, is_long: bool) -> None:
        """Much text that was read ahead, or one long piece, must not keep other tasks waiting."""
        self._work_done = 0
        try:
            await (off_the_loop(self._cursor.take) if is_long else asyncio.sleep(0))
        except asyncio.CancelledError:
            await self._cursor.interrupt()
            raise

    async def aclose(self) -> None:
        """Stop the call and free its connection. A turn that was not finished is not stored."""
        await self._cursor.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
