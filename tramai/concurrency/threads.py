"""Crossing between threads and event loops."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from tramai.concurrency import spare_threads

T = TypeVar("T")


def wake(future: "asyncio.Future[None]") -> None:
    """Complete `future` from any thread, unless it is done or its loop has closed."""

    def complete() -> None:
        if not future.done():
            future.set_result(None)

    with contextlib.suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(complete)


class Errand(Generic[T]):
    """A plain function that another thread runs for a task. The task awaits `done`, and takes `result()`."""

    __slots__ = ("_function", "_value", "done", "error")

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self.error: BaseException | None = None
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def run(self) -> None:
        try:
            self._value = self._function()
        except BaseException as error:
            self.error = error

    def report(self) -> None:
        wake(self.done)

    def result(self) -> T:
        if self.error is None:
            return self._value
        try:
            raise self.error
        finally:
            self.error = None  # else a cycle keeps the caller's frames alive


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run `function` in a thread of its own, with the caller's context variables.

    A pool would deadlock once all its threads wait for nested calls that need a thread too.
    """
    errand: Errand[T] = Errand(partial(contextvars.copy_context().run, function, *args, **kwargs))
    spare_threads.start(errand.run, errand.report)
    await errand.done
    return errand.result()


async def call_plugin(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's plain or async function without blocking the loop. For stores, see `call_store`."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    return await resolved(await in_thread(function, *args, **kwargs))


async def resolved(value: Any) -> Any:
    """The result of a hook that may be plain or async."""
    return await value if inspect.isawaitable(value) else value
