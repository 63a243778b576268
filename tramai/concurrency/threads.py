"""Crossing between threads and event loops."""

import asyncio
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tramai.concurrency import spare_threads

T = TypeVar("T")

# Guards every short update of state that threads share. A fork waits for it, so a child never
# inherits it locked. Never hold it over I/O, an `await`, a thread's start or a user's code.
STATE_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=STATE_LOCK.acquire, after_in_parent=STATE_LOCK.release, after_in_child=STATE_LOCK.release
    )


def wake(future: "asyncio.Future[None]") -> None:
    """Complete `future` from any thread, unless it is done or its loop has closed."""

    def complete() -> None:
        if not future.done():
            future.set_result(None)

    with contextlib.suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(complete)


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


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run `function` in a thread of its own, with the caller's context variables.

    A pool would deadlock once all its threads wait for nested calls that need a thread too.
    """
    done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()
    values: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            values.append(context.run(function, *args, **kwargs))
        except BaseException as error:
            errors.append(error)

    spare_threads.start(work, lambda: wake(done))
    await done
    if errors:
        raise errors.pop()
    return values[0]


async def call_plugin(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's plain or async function without blocking the loop.

    A plain method of an object with `_runs_inline = True` does no I/O, and is spared the thread.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    if getattr(getattr(function, "__self__", None), "_runs_inline", False):
        return function(*args, **kwargs)
    return await resolved(await in_thread(function, *args, **kwargs))


async def resolved(value: Any) -> Any:
    """The result of a hook that may be plain or async."""
    return await value if inspect.isawaitable(value) else value
