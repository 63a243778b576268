"""The reader's end of a streamed call. The call itself runs in a task, one step ahead at most."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import AsyncIterator
from typing import Any, Self, TypeVar

from tramai.core.errors import ConfigurationError, TramaiError
from tramai.core.results import CallReport, StreamFailure
from tramai.engine import steps
from tramai.engine.call import Call
from tramai.engine.streams.views import SINKS

T_co = TypeVar("T_co", covariant=True)


class _Handoff:
    """All that the task knows of its reader, so that a dropped `Stream` is noticed."""

    def __init__(self) -> None:
        self.items: deque[Any] = deque()
        self.arrived: asyncio.Future[None] | None = None
        self.wanted: asyncio.Future[None] | None = None

    async def put(self, items: list[Any]) -> None:
        self.items += items
        self.wanted = asyncio.get_running_loop().create_future()
        self.announce()
        await self.wanted

    def announce(self, _: object = None) -> None:
        if self.arrived is not None and not self.arrived.done():
            self.arrived.set_result(None)


class Stream(AsyncIterator[T_co]):
    """The pieces of one reply. Nothing is sent before `start()` or the first iteration."""

    def __init__(self, call: Call) -> None:
        self._call, self._handoff = call, _Handoff()
        self._kind = call.binding.operation.returns.stream or "text"
        self._sink = call.sink = SINKS[self._kind](call.binding.output, self._handoff.put)
        self._task: asyncio.Task[Any] | None = None
        self._pid = 0
        self._error: Exception | None = None
        self._ended = False

    @property
    def report(self) -> CallReport | None:
        """How the call went, once the stream has ended or was closed."""
        return self._call.report

    async def start(self) -> None:
        """Wait for the first piece, which iteration then yields, or raise the error that came instead."""
        if self._task is None:
            await self._fill()
        if self._error is not None and not self._sink.yielded:
            raise self._error

    async def __anext__(self) -> T_co:
        items = self._handoff.items
        if not items:
            await self._fill()
        if items:
            return items.popleft()  # type: ignore[no-any-return]
        error, self._error = self._error, None
        if error is None:
            raise StopAsyncIteration
        if self._kind == "chunks":
            return StreamFailure(error)  # type: ignore[return-value]
        raise error

    async def _fill(self) -> None:
        """Let the call run until it has items, or has ended."""
        if self._ended:
            return
        handoff, loop = self._handoff, asyncio.get_running_loop()
        if self._task is None:
            self._task, self._pid = self._call.runtime.spawn(steps.run(self._call)), os.getpid()
            self._task.add_done_callback(handoff.announce)
        elif handoff.arrived is not None or not (self._task.get_loop() is loop or self._task.done()):
            raise ConfigurationError("A stream is read by one task at a time, on the loop where it began.")
        if not self._task.done():
            if handoff.wanted is not None and not handoff.wanted.done():
                handoff.wanted.set_result(None)
            handoff.arrived = loop.create_future()
            try:
                await handoff.arrived
            except asyncio.CancelledError:
                await self.aclose()
                self._error = _cut_short()  # so that reading on is not taken for the reply's end
                raise
            finally:
                handoff.arrived = None
        if self._task.done() and not handoff.items:
            self._ended = True
            try:
                value = self._task.result()
                assert self._call.report is not None
                handoff.items += self._sink.last(value, self._call.report)
            except asyncio.CancelledError:
                self._error = _cut_short()
            except Exception as error:
                self._error = error

    async def aclose(self) -> None:
        """Stop the call and free its connection. A turn that was not finished is not stored."""
        self._ended, self._error = True, None
        self._handoff.items.clear()
        if self._task is None or self._task.get_loop() is not asyncio.get_running_loop():
            self._cancel_from_afar()
        elif self._task.cancel():
            await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        self._cancel_from_afar()

    def _cancel_from_afar(self) -> None:
        task = getattr(self, "_task", None)
        if task is not None and not task.done() and self._pid == os.getpid():
            with contextlib.suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)


def _cut_short() -> TramaiError:
    return TramaiError("The stream was cancelled, or its engine closed, before the reply was complete.")
