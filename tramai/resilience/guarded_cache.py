"""Keeps a response cache that hangs from holding up the calls that use it."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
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


@dataclass(slots=True)
class _Method:
    """How the cache's `get` or `put` is doing. It also owns the threads that the method may have."""

    is_hung: bool = False
    running: int = 0  # requests that a thread has begun
    checks: int = 0  # that have not returned
    check_at: float = 0.0


class GuardedCache:
    """A plain cache that did not answer in time is skipped at once, until a request to it returns.

    A thread cannot be cancelled, so each further request would only leave one more behind.
    If it was a `put`, look-ups go on, since a cache that cannot write still has its entries.
    """

    def __init__(self, cache: ResponseCache, clock: Callable[[], float]) -> None:
        self._cache, self._clock = cache, clock
        self._methods = {"get": _Method(), "put": _Method()}

    async def get(self, key: str, time_left: float) -> Any:
        """Raises what the cache raises, or a `TimeoutError`. It takes half of `time_left` at most."""
        return await self._ask("get", time_left, key)

    async def put(self, key: str, value: bytes, ttl: float | None, time_left: float) -> None:
        await self._ask("put", time_left, key, value, ttl)

    async def _ask(self, name: str, time_left: float, key: str, *more: Any) -> Any:
        method, state = getattr(self._cache, name), self._methods[name]
        is_plain = needs_thread(method)
        if is_plain and self._methods["get"].is_hung:
            self._check("get", key)
            raise TimeoutError
        if state.is_hung:
            self._check(name, key, *more)
            raise TimeoutError
        try:
            async with asyncio.timeout(min(_PATIENCE, time_left / 2)) as timer:
                if not is_plain:
                    return await call_store(method, key, *more)
                answer = await in_bounded_thread(state, partial(self._answer, name, state, key, *more))
                is_plain = False  # it has returned, perhaps an awaitable
                return await resolved(answer)
        finally:
            if is_plain and timer.expired():
                self._timed_out(state)

    def _timed_out(self, state: _Method) -> None:
        """With nothing running, the cache is not to blame: the caller had no time, or the loop was busy."""
        with STATE_LOCK:
            if state.running and not state.is_hung:
                state.is_hung, state.check_at = True, self._clock() + _FIRST_CHECK

    def _answer(self, name: str, state: _Method, *arguments: Any) -> Any:
        with STATE_LOCK:
            state.running += 1
        try:
            return getattr(self._cache, name)(*arguments)
        finally:
            with STATE_LOCK:
                state.running -= 1
                self._methods[name].is_hung = self._methods["get"].is_hung = False

    def _check(self, name: str, *arguments: Any) -> None:
        """The requests that hang may never return, though new ones would. So one is sent now and then."""
        state = self._methods[name]
        with STATE_LOCK:
            if (now := self._clock()) < state.check_at or state.checks >= MOST_THREADS:
                return
            state.check_at = now + doubling(_FIRST_CHECK, state.checks, _SLOWEST_CHECK)
            state.checks += 1

        def ask() -> None:
            with contextlib.suppress(Exception):
                getattr(self._cache, name)(*arguments)

        def is_back() -> None:
            self._methods[name] = _Method()  # with new threads, as the old ones may hang for good

        spare_threads.start(ask, is_back)
