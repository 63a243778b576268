"""What this process has seen of a route: how fast it answers, and how much of its rate limit is left."""

import math
from collections import deque
from collections.abc import Sequence

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.protocols.headroom import LimitLeft

_SAMPLES = 3
_USUAL_RESET = 5.0  # seconds, for a server that does not say
_LONGEST_RESET = 60.0  # after which a member is asked again, whatever a header said


class Latency:
    """`typical` is the median of the last few replies, and `at_least` their minimum.

    A member is judged by its best reply against another's typical one. So one long answer does not make it
    slow, and one quick answer shows that it has recovered.
    """

    __slots__ = ("_best", "_in_flight", "_samples", "_silent_since", "typical")

    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._in_flight = 0
        self._silent_since = self._best = 0.0
        self.typical = math.inf

    def at_least(self, now: float) -> float:
        """A member that answers none of several requests is slow before any of them ends."""
        return max(self._best, now - self._silent_since) if self._in_flight >= _SAMPLES else self._best

    def began(self, now: float) -> None:
        with STATE_LOCK:
            if not self._in_flight:
                self._silent_since = now
            self._in_flight += 1

    def ended(self, sent_at: float, now: float, *, answered: bool) -> None:
        """A request that failed or was cancelled can show that the route is slow, but not that it is fast."""
        with STATE_LOCK:
            self._in_flight -= 1
            if answered:
                self._silent_since = now
            elif now - sent_at <= self._best:
                return
            self._samples.append(now - sent_at)
            ordered = sorted(self._samples)
            self._best = ordered[0] if len(ordered) > 1 else 0.0
            if answered:
                self.typical = ordered[len(ordered) // 2]


class Headroom:
    """What the server's latest headers left of its rate limits, less the requests that were sent since."""

    __slots__ = ("_last_allowed", "_sent", "_told_by", "refused_at", "resets_at", "was_refused")

    def __init__(self) -> None:
        self._sent = self._told_by = 0  # requests are numbered as they are sent
        self._last_allowed = self.resets_at = 0.0
        self.refused_at = -math.inf  # when the latest 429 came
        self.was_refused = False  # the latest request to end got a 429

    def count_request(self) -> int:
        with STATE_LOCK:
            self._sent += 1
            return self._sent

    def spent_for(self, now: float) -> float:
        """The seconds for which another request would probably be refused."""
        return self.resets_at - now if now < self.resets_at and self._sent >= self._last_allowed else 0.0

    def learn(self, request: int, limits: Sequence[LimitLeft], tokens_each: int, now: float) -> None:
        """Take in the headers that came at `now` with the reply to the request of this number."""
        left, resets_in = min(
            (
                each.amount // max(tokens_each, 1) if each.is_tokens else each.amount,
                _USUAL_RESET if each.resets_in is None else each.resets_in,
            )
            for each in limits
        )
        with STATE_LOCK:
            if request >= self._told_by:  # replies can overtake one another
                self._told_by, self._last_allowed = request, request + left
                self.resets_at = now + min(resets_in, _LONGEST_RESET)
