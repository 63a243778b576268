"""A server's request that all callers of a route wait."""

from tramai.concurrency.forks import STATE_LOCK

# A wrong header must not take a route away for good.
_LONGEST = 3600.0


class Hold:
    """`until` is what the server asked for. A call with no other route waits until `capped_until`."""

    __slots__ = ("capped_until", "until")

    def __init__(self) -> None:
        self.until = self.capped_until = 0.0

    def extend(self, now: float, hint: float, cap: float) -> None:
        with STATE_LOCK:
            self.until = max(self.until, now + min(hint, max(_LONGEST, cap)))
            self.capped_until = max(self.capped_until, now + min(hint, cap))

    def lift(self, sent_at: float) -> None:
        """A request succeeded. That disproves the hint only if it was sent after waiting."""
        with STATE_LOCK:
            if sent_at >= self.capped_until:
                self.until = self.capped_until = 0.0
