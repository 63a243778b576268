"""Resources that belong to one event loop, such as connection pools."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Generic, TypeVar

from tramai.concurrency.forks import process_id

T = TypeVar("T")

# Keeps open resources from the garbage collector, which cannot close them properly. In a forked child
# the parent's stay here for good: closing them would break the sockets that the parent still uses.
_OPEN: set["_Resource[Any]"] = set()
_WATCHED: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


class _Resource(Generic[T]):
    """One loop's resource, closed by an async generator that the loop finalises when it shuts down."""

    def __init__(self, value: T, close: Callable[[T], Awaitable[object]] | None, owner: "_Table[T]") -> None:
        self.value, self._close, self._owner = value, close, owner
        self._loop, self._pid = self.key = (asyncio.get_running_loop(), process_id())
        self._shutting_down = False
        self._keeper = self._keep()
        with contextlib.suppress(StopIteration):
            self._keeper.asend(None).send(None)  # runs it to its `yield`, which makes it known to the loop
        _OPEN.add(self)
        _close_resources_with(self._loop)

    async def _keep(self) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            self._shutting_down = True
            await self._release()

    async def _release(self) -> None:
        """If this is cancelled midway, the loop's shutdown does it again."""
        if self in _OPEN and self._pid == process_id():
            if self._owner.get(self.key) is self:
                del self._owner[self.key]
            if self._close is not None:
                await self._close(self.value)
            _OPEN.discard(self)

    async def aclose(self) -> None:
        await self._release()
        if not self._shutting_down:
            await self._keeper.aclose()

    def close_soon(self) -> None:
        """Have its own loop close it. A loop that shuts down first closes it then."""
        if self._pid == process_id():
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._drop)

    def _drop(self) -> None:
        self._closing = asyncio.ensure_future(self.aclose())  # the loop holds tasks weakly


_Table = dict[tuple[asyncio.AbstractEventLoop, int], _Resource[T]]


class PerLoop(Generic[T]):
    """One `T` for each running loop and process, closed when the loop shuts down or this is dropped.

    `close` may run twice. It must not refer to the owner of this object, or neither is ever dropped.
    """

    def __init__(self, close: Callable[[T], Awaitable[object]] | None = None) -> None:
        self._close = close
        self._table: _Table[T] = {}
        weakref.finalize(self, _close_all_soon, self._table).atexit = False

    def get(self, create: Callable[[], T]) -> T:
        """The running loop's value, made by `create` on first use."""
        key = (asyncio.get_running_loop(), process_id())
        resource = self._table.get(key)
        if resource is None:
            resource = self._table[key] = _Resource(create(), self._close, self._table)
        return resource.value

    async def aclose(self) -> None:
        """Close the running loop's value now, and the others on their own loops."""
        mine = self._table.pop((asyncio.get_running_loop(), process_id()), None)
        _close_all_soon(self._table)
        if mine is not None:
            await mine.aclose()


def _close_all_soon(table: "_Table[Any]") -> None:
    for key in list(table):
        if (resource := table.pop(key, None)) is not None:
            resource.close_soon()


def _close_resources_with(loop: asyncio.AbstractEventLoop) -> None:
    """A loop that is closed by hand finalises no generator, and asyncio has no hook for that.

    Once it is closed, nothing can close its sockets any more. So its `close` is wrapped.
    """
    if loop in _WATCHED:
        return
    _WATCHED.add(loop)
    close = loop.close

    def finish(resources: list[_Resource[Any]]) -> None:
        for resource in resources:
            with contextlib.suppress(Exception):  # the loop must close all the same
                loop.run_until_complete(resource.aclose())

    def close_resources_first() -> None:
        resources = [each for each in list(_OPEN) if each.key == (loop, process_id())]
        if resources and not loop.is_running():
            if asyncio._get_running_loop() is None:
                finish(resources)
            else:  # a thread runs one loop at a time
                thread = threading.Thread(target=finish, args=[resources], name="tramai-close")
                thread.start()
                thread.join()
        close()

    with contextlib.suppress(AttributeError):  # a loop written in C may take no attributes
        loop.close = close_resources_first  # type: ignore[method-assign]
