"""The members of a pool as one request sees them: which to ask next, and what each has answered."""

import math
from collections.abc import Mapping, Sequence

from tramai.core.errors import ProviderError
from tramai.core.protocols.headroom import HEADROOM_LISTENER, LimitLeft
from tramai.core.usage import Usage
from tramai.engine.routes.route import Route
from tramai.engine.send.candidate import Candidate, Skipped
from tramai.engine.send.limits import Limits
from tramai.engine.send.work import Attempt
from tramai.resilience.balancer import by_hash

# Nobody knows when a slot will be free, so such a member ranks just after those that are ready.
_BRIEFLY = 0.001
_TOO_MANY_REQUESTS = 429


class Members:
    """The pool that starts at `position` of `routes`. `left` are the members that may still be asked."""

    # These are replaced, never changed, so a request that meets no trouble need not make them.
    retry_at: Mapping[Route, float] = {}  # when the backoff ends, for those that have failed
    counted: tuple[Route, ...] = ()  # whose breakers have counted this request
    yielded: tuple[Route, ...] = ()  # those that have stepped aside since the last attempt
    tokens = 0  # the request's size, once a rate limit has needed it

    def __init__(self, routes: Sequence[Route], position: int, limits: Limits) -> None:
        pool, last = routes[position].pool, len(routes) - 1
        while routes[last].pool is not pool:
            last -= 1
        self._routes, self._last, self.limits = routes, last, limits
        self.all = self.left = routes[position : last + 1]

    def candidate(self, route: Route) -> "Member":
        return Member(self._routes, self._last, route, self)

    def give_up(self, route: Route) -> None:
        self.left = [each for each in self.left if each is not route]

    def choose(self, among: Sequence[Route], now: float) -> Route:
        """One of those that can be asked soonest."""
        limits = self.limits
        for route in among:
            if self.wait(route, now):
                waits = [self.wait(route, now) for route in among]
                least = min(waits)
                among = [route for route, wait in zip(among, waits, strict=True) if wait == least]
                break
        if limits.stay_with is not None:
            for route in among:
                if route.name == limits.stay_with:
                    return route
        if limits.conversation is not None:
            return by_hash(among, limits.conversation, now)
        assert among[0].pool is not None
        return among[0].pool.in_turn(among, now, limits.random)

    def wait(self, route: Route, now: float) -> float:
        """About how many seconds it will be until `route` can take the request."""
        headroom, host = route.headroom, route.host
        wait = headroom.spent_for(now) if now < headroom.resets_at else 0.0
        if route.may_be_unwell:
            if route.circuit.is_open(now):
                if self.candidate(route).is_barred(now):
                    return math.inf
                wait = max(wait, 2 * _BRIEFLY)
            wait = max(wait, route.hold.until - now)
        if self.retry_at and route in self.retry_at:
            wait = max(wait, self.retry_at[route] - now, 2 * _BRIEFLY)
        if host.rate_limiter is not None:
            wait = max(wait, host.rate_limiter.expected_wait(self.tokens, is_next=False))
        return (
            _BRIEFLY if not wait and (host.shared or host).has_been_full and host.slots().locked() else wait
        )


class Member(Candidate):
    """A candidate that steps aside for a better member, and tells the pool what it sees of its route."""

    __slots__ = ("_headers", "_listening", "_members", "_number", "stepped_aside")

    def __init__(self, routes: Sequence[Route], last: int, route: Route, members: Members) -> None:
        super().__init__(routes, last, members.limits)  # its fallbacks come after the pool's `last` member
        self.route, self._members = route, members
        self._headers: tuple[Sequence[LimitLeft], float] | None = None
        self.stepped_aside = False

    def is_barred(self, now: float) -> bool:
        # A server that answers 429 is up, and its capacity is needed once the other members have none.
        return not (self.limits.steers and self.route.headroom.was_refused) and super().is_barred(now)

    def hold_left(self, now: float) -> float:
        if self.route.hold.until > now:
            self._step_aside(self.route.hold.until - now, now)
        return super().hold_left(now)

    def skip_if_rate_limited(self, tokens: int, *, is_next: bool) -> None:
        self._members.tokens, limiter = tokens, self.route.host.rate_limiter
        if limiter is not None and (wait := limiter.expected_wait(tokens, is_next=is_next)):
            self._step_aside(wait, self.limits.clock())
        super().skip_if_rate_limited(tokens, is_next=is_next)

    def _step_aside(self, wait: float, now: float) -> None:
        """Admission can learn what the choice did not know: the request's size, or what Redis holds."""
        members = self._members
        if self.route in members.yielded:  # it was chosen again, so no other was better after all
            return
        if any(each is not self.route and members.wait(each, now) < wait - _BRIEFLY for each in members.left):
            self.stepped_aside = True
            members.yielded += (self.route,)
            raise Skipped(ProviderError("Another member is ready sooner.", route=self.route.name))

    def best_other(self, now: float) -> Candidate | None:
        members = self._members
        others = [each for each in members.left if each is not self.route and each.is_well(now)]
        return members.candidate(members.choose(others, now)) if others else None

    def again(self) -> Candidate:
        return self._members.candidate(self.route)

    def began(self, attempt: Attempt) -> None:
        self._members.yielded = ()
        self.route.latency.began(attempt.sent_at)
        self._number = self.route.headroom.count_request()
        self._listening = HEADROOM_LISTENER.set(self._hear)

    def _hear(self, limits: Sequence[LimitLeft]) -> None:
        self._headers = limits, self.limits.clock()
        self._learn(0)

    def _learn(self, tokens_each: int) -> None:
        if self._headers is not None:
            self.route.headroom.learn(self._number, self._headers[0], tokens_each, self._headers[1])

    def ended(self, attempt: Attempt, usage: Usage | None, *, is_outage: bool) -> bool:
        HEADROOM_LISTENER.reset(self._listening)
        route, now, failure = self.route, self.limits.clock(), attempt.failure
        route.latency.ended(attempt.sent_at, now, answered=attempt.answered)
        if usage is not None:  # the next request is taken to be as large as this one
            self._learn(usage.total_tokens)
        headroom = route.headroom
        if failure is None:
            headroom.was_refused &= not attempt.answered
            return False
        headroom.was_refused = failure.status == _TOO_MANY_REQUESTS and failure.retryable
        if headroom.was_refused:
            if attempt.sent_at < headroom.refused_at:  # requests that run into a limit together count once
                return False
            headroom.refused_at = now
        if not is_outage or route in self._members.counted:
            return False
        self._members.counted += (route,)
        return True
