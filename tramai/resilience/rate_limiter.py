"""Limits on requests and tokens a minute."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from tramai.concurrency.fifo_lock import FifoLock
from tramai.concurrency.forks import STATE_LOCK, PerProcess
from tramai.concurrency.per_loop import PerLoop
from tramai.concurrency.threads import wake
from tramai.resilience.health import Tell

MINUTE = 60.0


class _Sent(NamedTuple):
    at: float
    tokens: int


class _Backlog:
    """The requests that wait in line."""

    def __init__(self) -> None:
        self.requests = self.tokens = 0

    def add(self, requests: int, tokens: int) -> None:
        with STATE_LOCK:
            self.requests += requests
            self.tokens += tokens


def _room_at(recent: Iterable[tuple[float, int]], wanted: int, limit: int | None, now: float) -> float:
    """When `wanted`, which includes the `recent` times and amounts, has passed a `limit` for each minute."""
    if limit is None or wanted <= limit:
        return now
    minutes, left = divmod(wanted - limit - 1, limit)
    for at, amount in recent:
        if (left := left - amount) < 0:
            return at + MINUTE * (minutes + 1)
    return now + MINUTE * (minutes + 1)


class RateLimiter:
    """No 60 seconds hold more than the limits. A subclass can count with other processes."""

    def __init__(self, requests: int | None, tokens: int | None, clock: Callable[[], float]) -> None:
        self._requests, self._tokens, self._clock = requests, tokens, clock
        self._recent: OrderedDict[str, _Sent] = OrderedDict()  # by ticket, oldest first
        self._recent_tokens = 0
        self._queue = FifoLock()
        self._freed: asyncio.Future[None] | None = None
        self._backlog = PerProcess(_Backlog)
        self._doors: PerLoop[asyncio.Lock] = PerLoop()

    @asynccontextmanager
    async def in_line(self, tokens: int) -> AsyncIterator[None]:
        """Lets a loop's callers in one at a time. Until they leave, they count for `expected_wait`."""
        backlog = self._backlog.get()
        backlog.add(1, tokens)
        try:
            async with self._doors.get(asyncio.Lock):
                yield
        finally:
            backlog.add(-1, -tokens)

    def is_in_use(self) -> bool:
        """Whether the last minute had a request."""
        with STATE_LOCK:
            return bool(self._recent) and next(reversed(self._recent.values())).at + MINUTE > self._clock()

    def has_line(self) -> bool:
        return self._backlog.get().requests > 0

    def expected_wait(self, tokens: int, *, is_next: bool) -> float:
        """The seconds until a request of `tokens` would fit: now if it `is_next`, else after all in line."""
        with STATE_LOCK:
            now, ahead = self._clock(), _Backlog() if is_next else self._backlog.get()
            recent = self._recent.values()
            by_count = _room_at(
                ((each.at, 1) for each in recent), len(recent) + ahead.requests + 1, self._requests, now
            )
            wanted = self._recent_tokens + ahead.tokens + min(tokens, self._tokens or 0)
            return max(by_count, _room_at(recent, wanted, self._tokens, now), now) - now

    async def try_take(self, ticket: str, tokens: int, tell: Tell) -> bool:
        """As `take`, but false where that would wait."""
        return self._queue.empty and await self._enter(ticket, tokens, tell) <= 0

    async def take(self, ticket: str, tokens: int, tell: Tell) -> None:
        """Wait in line until one more request of `tokens` fits, and count it under `ticket`."""
        async with self._queue.turn():
            while True:
                freed = self._freed = asyncio.get_running_loop().create_future()
                if (wait := await self._enter(ticket, tokens, tell)) <= 0:
                    self._freed = None
                    return
                await asyncio.wait([freed], timeout=wait)

    async def correct(self, ticket: str, tokens: int | None, tell: Tell) -> None:
        """Replace a request's estimate with what it used, or with `None` forget one that was never sent."""
        self._recount(ticket, tokens)
        if (freed := self._freed) is not None:
            wake(freed)

    def _recount(self, ticket: str, tokens: int | None) -> None:
        with STATE_LOCK:
            if (entry := self._recent.get(ticket)) is not None:
                self._recent_tokens += (tokens or 0) - entry.tokens
                if tokens is None:
                    del self._recent[ticket]
                else:
                    self._recent[ticket] = _Sent(entry.at, tokens)

    async def _enter(self, ticket: str, tokens: int, tell: Tell) -> float:
        """Count the request and give 0, or give the seconds until it is worth asking again."""
        with STATE_LOCK:
            now, recent = self._clock(), self._recent
            while recent and (oldest := next(iter(recent.values()))).at + MINUTE <= now:
                recent.popitem(last=False)
                self._recent_tokens -= oldest.tokens
            # A request above the whole limit goes alone, since it would otherwise never go.
            room = (self._tokens or math.inf) - self._recent_tokens
            too_many_tokens = self._recent_tokens > 0 and tokens > room
            if recent and (too_many_tokens or len(recent) >= (self._requests or math.inf)):
                return oldest.at + MINUTE - now
            recent[ticket] = _Sent(now, tokens)
            self._recent_tokens += tokens
            return 0.0
