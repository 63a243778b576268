"""The in-process response cache."""

import math
import time
from collections.abc import Callable

from cachetools import TLRUCache

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.checks import check_number


class InMemoryResponseCache:
    """Keeps the `max_entries` replies that were used last, each until its TTL ends."""

    _runs_inline = True

    def __init__(self, max_entries: int = 1000, *, clock: Callable[[], float] = time.monotonic) -> None:
        check_number("max_entries", max_entries, whole=True)
        self._entries: TLRUCache[str, tuple[bytes, float]] = TLRUCache(
            max_entries, lambda _key, entry, now: now + entry[1], clock
        )

    def get(self, key: str) -> bytes | None:
        with STATE_LOCK:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: str, value: bytes, ttl: float | None) -> None:
        with STATE_LOCK:
            self._entries[key] = (value, math.inf if ttl is None else ttl)
