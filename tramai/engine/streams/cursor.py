"""A reader's place in a streamed call, whether that reader awaits or blocks. The call runs in a task."""

import asyncio
import contextlib
from collections import deque
from typing import Any

from tramai.concurrency.forks import Origin
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.core.results import StreamFailure
from tramai.engine import steps
from tramai.engine.call import Call


class Cursor:
    """While there are no `items` and it has not `ended`: `take` a waiting event, or else `wait`.

    The task does not refer to this, so a stream that is dropped is noticed, and cancels its call.
    """

    def __init__(self, call: Call) -> None:
        assert call.events is not None
        self.call, self.events = call, call.events
        self.items: deque[Any] = deque()
        self.ended = False
        self.error: Exception | None = None
        self._task: asyncio.Task[Any] | None = None
        self._origin: Origin | None = None  # of the task
        self._is_waiting = False

    @property
    def has_started(self) -> bool:
        return self._task is not None

    def take(self) -> None:
        if self.call.runtime.closed:  # the call cannot end well, so what it read ahead is of no use
            self.ended, self.error = True, _cut_short()
        else:
            self.items += self.events.take()

    async def wait(self) -> None:
        """Let the call run until it has an event, or has ended. The first wait starts it."""
        task = self._task
        if task is None:
            task = self._task = self.call.runtime.tasks.spawn(steps.run(self.call))
            self._origin = Origin()
            task.add_done_callback(self.events.wake_reader)
        elif self._is_waiting or not (task.get_loop() is asyncio.get_running_loop() or task.done()):
            raise ConfigurationError("A stream is read by one task at a time, on the loop where it began.")
        if self.events.waiting:
            return
        if task.done():
            return self._conclude(task)
        self._is_waiting = True
        try:
            await self.events.next_event()
        except asyncio.CancelledError:
            await self.interrupt()
            raise
        finally:
            self._is_waiting = False

    def ending(self, stop: type[Exception]) -> StreamFailure:
        """What follows the last item: the failure, once, and then `stop`."""
        error, self.error = self.error, None
        if error is None:
            raise stop
        if self.call.binding.operation.returns.stream == "chunks":
            return StreamFailure(error)
        raise error

    async def interrupt(self) -> None:
        """The reader was cancelled. If it reads on, it must not take that for the reply's end."""
        await self.aclose()
        self.error = _cut_short()

    async def aclose(self) -> None:
        self.ended, self.error = True, None
        self.items.clear()
        if self._task is None or self._task.get_loop() is not asyncio.get_running_loop():
            self._cancel_from_afar()
        elif self._task.cancel():
            await asyncio.wait([self._task])

    def __del__(self) -> None:
        self._cancel_from_afar()

    def _conclude(self, task: asyncio.Task[Any]) -> None:
        self.ended = True
        try:
            value = task.result()
            assert self.call.tally.report is not None
            self.items += self.events.view.last(value, self.call.tally.report)
        except asyncio.CancelledError:
            self.error = _cut_short()
        except Exception as error:
            self.error = error

    def _cancel_from_afar(self) -> None:
        task, origin = self._task, self._origin
        if task is not None and not task.done() and origin is not None and origin.is_here:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)


def _cut_short() -> TramaiError:
    return TramaiError("The stream was cancelled, or its engine closed, before the reply was complete.")
