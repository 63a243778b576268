"""The event loop that runs blocking calls, and the threads that wait for it."""

import asyncio
import atexit
import contextlib
import contextvars
import inspect
import queue
import threading
import weakref
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar

from tramai.concurrency.forks import STATE_LOCK, Origin
from tramai.concurrency.loops import new_loop, serving
from tramai.concurrency.threads import Errand, in_thread, resolved
from tramai.core.errors import ConfigurationError

T = TypeVar("T")

_GRACE = 6.0  # seconds that cancelled work gets to clean up: more than a call gives its tools

# A forked child keeps its parent's loops here for good: closing one would unhook the parent's sockets.
_RUNNING: set["_Worker"] = set()


class _Worker:
    def __init__(self) -> None:
        self.origin = Origin()
        self.loop: asyncio.AbstractEventLoop | None = None  # until its thread has started
        self.thread_id: int | None = None
        self.stopped = False
        self._starting = threading.Lock()

    def start(self) -> None:
        """If the process may start no thread now, this raises, and the next caller tries again."""
        with self._starting:  # not STATE_LOCK: `start` waits for the thread, where a finalizer may need it
            if self.loop is not None or self.stopped:
                return
            loop = new_loop()
            self._thread = threading.Thread(target=self._serve, args=[loop], name="tramai-loop", daemon=True)
            try:
                self._thread.start()
            except RuntimeError:
                loop.close()
                raise
            finally:
                if not loop.is_closed():  # also after Ctrl-C, which does not keep the thread from starting
                    self._adopt(loop)

    def _adopt(self, loop: asyncio.AbstractEventLoop) -> None:
        with STATE_LOCK:
            self.loop = loop
            _RUNNING.add(self)
            if self.stopped:  # while it started
                loop.call_soon_threadsafe(loop.stop)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        self.thread_id = threading.get_ident()
        try:
            with serving(loop, _GRACE):
                while True:
                    # asyncio lets these out of any task. Its caller gets them too, and others need the loop.
                    with contextlib.suppress(SystemExit, KeyboardInterrupt):
                        loop.run_forever()
                        break
        finally:
            _RUNNING.discard(self)

    def stop(self, *, wait: bool) -> None:
        if not self.origin.is_here:
            return
        with STATE_LOCK:
            was_stopped, self.stopped = self.stopped, True  # first, as the callers that it cancels read this
            if not was_stopped and self.loop is not None:
                self.loop.call_soon_threadsafe(self.loop.stop)
        if (
            wait
            and self.loop is not None
            and self._thread.is_alive()
            and self.thread_id != threading.get_ident()
        ):
            self._thread.join(2 * _GRACE)


class Caller:
    """The thread that waits for a blocking call, and runs the user's code for it meanwhile.

    That code then sees the thread's own state, such as its database transaction, and may block.
    """

    __slots__ = ("inbox",)

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Errand[Any] | None] | None = None  # while a thread waits

    async def run(self, function: Callable[..., T], /, *args: Any) -> T:
        """Run `function` on the waiting thread. If none waits, it gets a thread of its own."""
        if self.inbox is not None:
            errand: Errand[T] = Errand(partial(function, *args))
            self.inbox.put(errand)
            await errand.done
            if errand.error is None or isinstance(errand.error, Exception):
                return errand.result()
            # The thread was interrupted and has left, but calls that share this work still need it.
        return await in_thread(function, *args)

    async def call_plugin(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a user's async function, or `run` a plain one with this task's context variables."""
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        return await resolved(
            await self.run(contextvars.copy_context().run, partial(function, *args, **kwargs))
        )


class _Handover(Generic[T]):
    """One coroutine, handed to the loop by a thread that waits for it."""

    __slots__ = ("_caller", "_coroutine", "_inbox", "_task", "error", "value")

    value: T

    def __init__(self, coroutine: Coroutine[Any, Any, T], caller: Caller | None) -> None:
        self._coroutine, self._caller = coroutine, caller
        self.error: BaseException | None = None
        # Looked up now, since gevent replaces the class. `None` says that the coroutine has ended.
        self._inbox: queue.SimpleQueue[Errand[Any] | None] = queue.SimpleQueue()

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._never_ran)

    async def _run(self) -> None:
        self._task.remove_done_callback(self._never_ran)  # a callback would cost the loop one more turn
        caller = self._caller if self._caller is not None and self._caller.inbox is None else None
        if caller is not None:
            caller.inbox = self._inbox
        try:
            self.value = await self._coroutine
        except BaseException as error:  # SystemExit too, which would end the loop for every caller
            self.error = error
        if caller is not None:
            caller.inbox = None
        self._inbox.put(None)

    def _never_ran(self, _: object) -> None:
        self._coroutine.close()
        self.error = asyncio.CancelledError()
        self._inbox.put(None)

    def wait(self, loop: asyncio.AbstractEventLoop) -> None:
        errand = None
        try:
            while (errand := self._inbox.get()) is not None:
                if not errand.done.cancelled():
                    errand.run()
                if errand.error is not None and not isinstance(errand.error, Exception):
                    raise errand.error
                errand.report()
        except BaseException as interruption:  # Ctrl-C, or gevent's timeout
            with contextlib.suppress(RuntimeError, queue.Empty):
                loop.call_soon_threadsafe(lambda: self._task.cancel())
                errand = errand or self._inbox.get(timeout=_GRACE)
                while errand is not None:
                    errand.error = interruption
                    errand.report()
                    errand = self._inbox.get(timeout=_GRACE)
            raise


class LoopThread:
    """Starts on first use, starts anew after a fork, and stops when it is dropped or Python exits."""

    def __init__(self) -> None:
        self._worker: _Worker | None = None

    def run(self, coroutine: Coroutine[Any, Any, T], caller: Caller | None = None) -> T:
        """Run `coroutine` with the caller's context variables, and serve `caller` until it ends."""
        handover = _Handover(coroutine, caller)
        try:
            worker, loop = self._submit(handover.start)
        except (ConfigurationError, RuntimeError):
            coroutine.close()
            raise
        handover.wait(loop)
        if handover.error is None:
            return handover.value
        if worker.stopped and isinstance(handover.error, asyncio.CancelledError):
            raise ConfigurationError("The engine was closed during this call.")
        try:
            raise handover.error
        finally:
            handover.error = None  # else a cycle keeps the caller's frames alive

    def _submit(self, start: Callable[[], None]) -> tuple[_Worker, asyncio.AbstractEventLoop]:
        while True:
            with STATE_LOCK:
                worker = self._worker
                if worker is None or worker.stopped or not worker.origin.is_here:
                    worker = self._worker = _Worker()
                    weakref.finalize(self, worker.stop, wait=False).atexit = False
                if worker.thread_id == threading.get_ident():
                    raise ConfigurationError(
                        "A blocking method was called on the engine's own loop, from an async tool, an "
                        "observer or an interceptor. Declare the method `async def` and await it."
                    )
                if worker.loop is not None:
                    worker.loop.call_soon_threadsafe(start)
                    return worker, worker.loop
            worker.start()

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop, if it is running in this process."""
        worker = self._worker
        return None if worker is None or worker.stopped or not worker.origin.is_here else worker.loop

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop(wait=True)


@atexit.register
def _stop_all() -> None:
    for worker in list(_RUNNING):
        worker.stop(wait=True)
