"""Tasks that outlive whoever started them, and the ways to end one."""

import asyncio
import contextlib
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


async def stop(task: "asyncio.Future[Any]") -> None:
    """Cancel `task` and wait until it has cleaned up, even if the caller is cancelled meanwhile."""
    task.cancel()
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled


class BackgroundTasks:
    """Keeps tasks of any loop from the garbage collector until they end, since a loop holds them weakly."""

    __slots__ = ("_tasks",)

    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Any]] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine, context=context)
        self.add(task)
        return task

    def add(self, task: asyncio.Future[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever waits gets it; if nobody does, it is not worth a warning

    async def end(self, *, grace: float, cleanup: float, also: asyncio.AbstractEventLoop | None) -> None:
        """Give the tasks `grace` seconds, cancel those that are left, and give them `cleanup` seconds more.

        This waits for the running loop and for `also`. Any other loop may be blocked by the caller.
        """
        here, awaited = asyncio.get_running_loop(), []
        for loop in {task.get_loop() for task in list(self._tasks)} - {here}:
            if loop.is_running() and loop is also:
                ending = asyncio.run_coroutine_threadsafe(self._end_here(grace, cleanup), loop)
                awaited.append(asyncio.wrap_future(ending))
            else:
                with contextlib.suppress(RuntimeError):  # it has closed
                    loop.call_soon_threadsafe(loop.call_later, grace, self._cancel_here)
        await self._end_here(grace, cleanup)
        if awaited:
            await asyncio.wait(awaited, timeout=grace + cleanup)

    async def _end_here(self, grace: float, cleanup: float) -> None:
        await self._wait_here(grace)
        self._cancel_here()
        await self._wait_here(cleanup)

    async def _wait_here(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        while (tasks := self._here()) and loop.time() < until:  # one that ends may start another
            await asyncio.wait(tasks, timeout=until - loop.time())

    def _cancel_here(self) -> None:
        for task in self._here():
            task.cancel()

    def _here(self) -> list[asyncio.Future[Any]]:
        loop = asyncio.get_running_loop()
        return [task for task in list(self._tasks) if task.get_loop() is loop]
