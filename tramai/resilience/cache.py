"""The in-process response cache."""

import math
import time
from collections.abc import Callable

from cachetools import TLRUCache

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.checks import check_number


class InMemoryResponseCache:
    """Keeps replies in this process, each until its TTL ends. An engine has one of these by default.

    Args:
        max_entries: How many it keeps. Those that were used longest ago go first.
        clock: Gives the time in seconds, for tests.

    Raises:
        ConfigurationError: `max_entries` is not a whole number above 0.
    """

    _runs_inline = True

    def __init__(self, max_entries: int = 1000, *, clock: Callable[[], float] = time.monotonic) -> None:
        check_number("max_entries", max_entries, whole=True)
        self._entries: TLRUCache[str, tuple[bytes, float]] = TLRUCache(
            max_entries, lambda _key, entry, now: now + entry[1], clock
        )

    def get(self, key: str) -> bytes | None:
        """What was put under `key`, or `None` if nothing was or it has expired."""
        with STATE_LOCK:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep `value` under `key` for `ttl` seconds. With `None` it never expires."""
        with STATE_LOCK:
            self._entries[key] = (value, math.inf if ttl is None else ttl)
