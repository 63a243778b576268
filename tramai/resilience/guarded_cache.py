"""Keeps a response cache that hangs from holding up the calls that use it."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from tramai.concurrency import spare_threads
from tramai.concurrency.bounded_threads import MOST_THREADS, call_store, in_bounded_thread, needs_thread
from tramai.concurrency.forks import STATE_LOCK
from tramai.concurrency.threads import resolved
from tramai.core.backoff import doubling
from tramai.core.plugins import ResponseCache

_PATIENCE = 5.0  # seconds until a cache counts as hung
_FIRST_CHECK, _SLOWEST_CHECK = 1.0, 300.0  # seconds between checks on whether it is back


class GuardedCache:
    """A plain cache that did not answer in time is skipped at once, until any request to it returns.

    A thread cannot be cancelled, so each further request would only leave one more behind.
    If it was a `put`, look-ups go on, since a cache that cannot write still has its entries.
    """

    def __init__(self, cache: ResponseCache, clock: Callable[[], float]) -> None:
        self._cache, self._clock = cache, clock
        self._threads = _new_threads()
        self._hung: set[str] = set()  # of "get" and "put"
        self._checks = 0  # that have not returned
        self._check_at = 0.0

    async def get(self, key: str, time_left: float) -> Any:
        """Raises what the cache raises, or a `TimeoutError`. It takes half of `time_left` at most."""
        return await self._ask("get", time_left, key)

    async def put(self, key: str, value: bytes, ttl: float | None, time_left: float) -> None:
        await self._ask("put", time_left, key, value, ttl)

    async def _ask(self, name: str, time_left: float, key: str, *more: Any) -> Any:
        method = getattr(self._cache, name)
        is_plain = needs_thread(method)
        if is_plain and (name in self._hung or "get" in self._hung):
            self._check(key)
            raise TimeoutError
        try:
            async with asyncio.timeout(min(_PATIENCE, time_left / 2)) as timer:
                if not is_plain:
                    return await call_store(method, key, *more)
                answer = await in_bounded_thread(self._threads[name], partial(self._answer, name, key, *more))
                is_plain = False  # it has returned, perhaps an awaitable
                return await resolved(answer)
        finally:
            if is_plain and timer.expired() and name not in self._hung:
                self._hung, self._check_at = self._hung | {name}, self._clock() + _FIRST_CHECK

    def _answer(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self._cache, name)(*arguments)
        finally:
            self._hung = self._hung - {name, "get"}

    def _check(self, key: str) -> None:
        """The requests that hang may never return, though new ones would. So one is sent now and then."""
        with STATE_LOCK:
            if (now := self._clock()) < self._check_at or self._checks >= MOST_THREADS:
                return
            self._check_at = now + doubling(_FIRST_CHECK, self._checks, _SLOWEST_CHECK)
            self._checks += 1

        def look_up() -> None:
            with contextlib.suppress(Exception):
                self._cache.get(key)

        def is_back() -> None:
            self._threads, self._checks, self._hung = _new_threads(), 0, set()

        spare_threads.start(look_up, is_back)


def _new_threads() -> dict[str, object]:
    """Each object stands for the threads that one method of the cache may have."""
    return {"get": object(), "put": object()}
