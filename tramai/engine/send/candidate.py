"""Whether a route is worth using, or waiting for, given the routes that come after it."""

import math
from collections.abc import Sequence

from tramai.core.errors import CircuitOpenError, DeadlineExceededError, ProviderError
from tramai.core.usage import Usage
from tramai.engine.routes.route import Route
from tramai.engine.send.limits import Limits
from tramai.engine.send.work import Attempt


class Skipped(Exception):
    """Nothing was sent, and the next route should be tried."""

    def __init__(self, reason: ProviderError) -> None:
        self.reason = reason


class Candidate:
    """One of a request's routes.

    `failure` is how the latest attempt there failed, and `hedges` the slow attempt that this one is to race.
    """

    __slots__ = ("_position", "_routes", "failure", "hedges", "limits", "route")

    def __init__(self, routes: Sequence[Route], position: int, limits: Limits) -> None:
        self._routes, self._position, self.limits = routes, position, limits
        self.route = routes[position]
        self.failure: ProviderError | None = None
        self.hedges: Attempt | None = None

    @property
    def later(self) -> Sequence[Route]:
        """The routes that come after this one, or after its pool."""
        return self._routes[self._position + 1 :]

    def again(self) -> "Candidate":
        """The same route, for an attempt beside this one."""
        return Candidate(self._routes, self._position, self.limits)

    def skip_if_hedge(self) -> None:
        """Called before any wait: a hedge that had to wait would only add to the load."""
        if self.hedges is not None:
            raise Skipped(ProviderError("A hedge does not wait.", route=self.route.name))

    def began(self, attempt: Attempt) -> None:
        """The request is on its way."""

    def ended(self, attempt: Attempt, usage: Usage | None, *, is_outage: bool) -> bool:
        """True if the attempt counts against the breaker now, before the route is given up."""
        return False

    def is_barred(self, now: float) -> bool:
        """True if its breaker is open, unless all are and the breaker only steers."""
        if not self.route.circuit.is_open(now):
            return False
        return not (self.limits.steers and all(route.circuit.is_open(now) for route in self._routes))

    def is_held_too_long(self, now: float) -> bool:
        return self._outlasts_patience(self.route.hold.until, now) and self.has_fallback(now)

    def has_fallback(self, now: float) -> bool:
        return bool(self._fallbacks(now))

    def skip_if_barred(self, now: float) -> None:
        if self.is_barred(now):
            left, name = max((self.route.circuit.open_until or now) - now, 0.0), self.route.name
            raise Skipped(
                CircuitOpenError("The breaker is open.", retryable=True, retry_after=left, route=name)
            )

    def hold_left(self, now: float) -> float:
        """The seconds to wait for the route's hold. Raises `Skipped` if the next route is better."""
        if self.is_held_too_long(now):
            raise Skipped(self.held(now))
        hold = self.route.hold
        return (hold.until if self.has_fallback(now) else hold.capped_until) - now

    def held(self, now: float) -> ProviderError:
        left, name = self.route.hold.until - now, self.route.name
        return ProviderError(
            "The server asked callers to wait.", retryable=True, retry_after=left, route=name
        )

    def skip_if_rate_limited(self, tokens: int, *, is_next: bool) -> None:
        """Leave for a free fallback if the turn at the rate limit would come after the deadline."""
        limiter, now = self.route.host.rate_limiter, self.limits.clock()
        left = self.limits.deadline.at - now
        if limiter is None or left == math.inf or not (fallbacks := self._fallbacks(now)):
            return
        wait = limiter.expected_wait(tokens, is_next=is_next)
        if wait >= left and any(self._is_free(route, tokens, now) for route in fallbacks):
            message = f"Its rate limit has no room for {wait:.3g} s, which is past the deadline."
            raise Skipped(ProviderError(message, retryable=True, retry_after=wait, route=self.route.name))

    def before_deadline(self, wait: float, now: float) -> float | None:
        """`wait`, less any jitter that would pass the deadline. `None` if even the least wait would."""
        if now + self._least(wait, now) >= self.limits.deadline.at:
            return None
        return wait if now + wait < self.limits.deadline.at else self._least(wait, now)

    def too_late(self, wait: float, now: float) -> DeadlineExceededError:
        """The error for a wait that is not begun, because it cannot help."""
        cause = self.failure or self.held(now)
        error = DeadlineExceededError(
            f"{self.route.name} cannot be tried for {self._least(wait, now):.3g} s, which is past the "
            f"deadline. {cause}"
        )
        error.__cause__ = cause
        return error

    def _least(self, wait: float, now: float) -> float:
        return max(wait / (1 + self.limits.retry.jitter_ratio), self.route.hold.capped_until - now)

    def _fallbacks(self, now: float) -> list[Route]:
        return [route for route in self.later if not route.circuit.is_open(now)]

    def _outlasts_patience(self, until: float, now: float) -> bool:
        return until - now > self.limits.retry.max_retry_after or until >= self.limits.deadline.at

    def _is_free(self, route: Route, tokens: int, now: float) -> bool:
        limiter = route.host.rate_limiter
        if limiter is self.route.host.rate_limiter or self._outlasts_patience(route.hold.until, now):
            return False
        return limiter is None or now + limiter.expected_wait(tokens, is_next=False) < self.limits.deadline.at
