"""The event loop that runs blocking calls."""

import asyncio
import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from tramai.concurrency.threads import STATE_LOCK
from tramai.core.errors import ConfigurationError

T = TypeVar("T")

_GRACE = 5.0  # seconds that cancelled work gets to clean up

# A forked child keeps its parent's loops here for good: closing one would unhook the parent's sockets.
_RUNNING: set["_Worker"] = set()


class _Worker:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.loop = asyncio.new_event_loop()
        self.stopped = False
        self.thread = threading.Thread(target=self._serve, name="tramai-loop", daemon=True)
        _RUNNING.add(self)

    def _serve(self) -> None:
        try:
            while True:
                # asyncio lets these out of any task. Its caller gets them too, and others need the loop.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    self.loop.run_forever()
                    break
            if tasks := asyncio.all_tasks(self.loop):
                for task in tasks:
                    task.cancel()
                self.loop.run_until_complete(asyncio.wait(tasks, timeout=_GRACE))
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()
            _RUNNING.discard(self)

    def stop(self, *, wait: bool) -> None:
        if self.pid != os.getpid():
            return
        with STATE_LOCK:
            if not self.stopped:
                self.stopped = True
                self.loop.call_soon_threadsafe(self.loop.stop)
        if wait and self.thread.is_alive() and self.thread is not threading.current_thread():
            self.thread.join(2 * _GRACE)


class _Handover(Generic[T]):
    """One coroutine, handed to the loop by a thread that waits for it."""

    task: asyncio.Task[None]
    value: T

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.coroutine = coroutine
        self.error: BaseException | None = asyncio.CancelledError()
        self.finished = threading.Lock()
        self.finished.acquire()

    def start(self) -> None:
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._finish)

    async def _run(self) -> None:
        try:
            self.value, self.error = await self.coroutine, None
        except BaseException as error:  # SystemExit too, which would end the loop for every caller
            self.error = error

    def _finish(self, _: object) -> None:
        self.coroutine.close()
        self.finished.release()


class LoopThread:
    """Starts on first use, starts anew after a fork, and stops when it is dropped or Python exits."""

    def __init__(self) -> None:
        self._worker: _Worker | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` with the caller's context variables, and wait for it."""
        handover, is_new = _Handover(coroutine), False
        with STATE_LOCK:
            worker = self._worker
            if worker is None or worker.stopped or worker.pid != os.getpid():
                worker = self._worker = _Worker()
                is_new = True
                weakref.finalize(self, worker.stop, wait=False).atexit = False
            if worker.thread.ident == threading.get_ident():
                coroutine.close()
                raise ConfigurationError(
                    "A blocking method was called on the engine's own loop, from an async tool, an observer "
                    "or an interceptor. Declare the method `async def` and await it."
                )
            worker.loop.call_soon_threadsafe(handover.start)
        try:
            if is_new:  # not under the lock: `start` waits for the thread, where a finalizer may need it
                worker.thread.start()
            handover.finished.acquire()
        except BaseException:  # Ctrl-C
            with contextlib.suppress(RuntimeError):
                worker.loop.call_soon_threadsafe(lambda: handover.task.cancel())
                handover.finished.acquire(timeout=_GRACE)
            raise
        if handover.error is None:
            return handover.value
        if worker.stopped and isinstance(handover.error, asyncio.CancelledError):
            raise ConfigurationError("The engine was closed during this call.")
        try:
            raise handover.error
        finally:
            handover.error = None  # else a cycle keeps the caller's frames alive

    @property
    def is_running(self) -> bool:
        return self._worker is not None and not self._worker.stopped

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop(wait=True)


@atexit.register
def _stop_all() -> None:
    for worker in list(_RUNNING):
        worker.stop(wait=True)
