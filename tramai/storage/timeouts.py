"""Lets the requests that queue for a database that is locked or down fail together."""

import math
import time

from tramai.concurrency.bounded_threads import QUEUED_AT


class LastTimeout:
    """A store has few threads, so in a long queue each request would wait all of `seconds` in its turn."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._at = -math.inf

    def note(self) -> None:
        """A request has just waited `seconds` for the database in vain."""
        self._at = time.monotonic()

    def is_shared(self) -> bool:
        """Whether this thread's request was queued for most of that wait, and so should fail too."""
        queued_at = QUEUED_AT.get()
        return queued_at is not None and self._at - queued_at > self._seconds / 2
