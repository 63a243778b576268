"""Further attempts on one route, and the waits between them."""

from typing import Any, Generic, TypeVar

from tramai.core.backoff import keep_trying
from tramai.core.errors import DeadlineExceededError, ProviderError
from tramai.engine.send.admission import count_failure
from tramai.engine.send.attempt import Failed, Sent
from tramai.engine.send.candidate import Candidate
from tramai.engine.send.hedge import hedged_attempt
from tramai.engine.send.limits import Limits, Wait
from tramai.engine.send.work import Work
from tramai.resilience.retry import busy_delay, delay

Reply = TypeVar("Reply")

_RETRY = Wait("its next attempt on {}")


class Retries(Generic[Reply]):
    """Takes over once a route's first attempt has failed."""

    def __init__(self, work: Work[Reply], candidate: Candidate) -> None:
        self._work, self._candidate, self._limits = work, candidate, candidate.limits
        self._saw_outage = False
        self._too_late: DeadlineExceededError | None = None

    async def run(self, first: Failed) -> Sent[Reply] | ProviderError:
        """The reply, or why the next route should be tried. An error that ends the call is raised."""
        outcome: Sent[Reply] | Failed = first
        try:
            if self._retry(first):
                outcome = await keep_trying(
                    outcome,
                    lambda: hedged_attempt(self._work, self._candidate),
                    retry=self._retry,
                    wait=self._wait,
                    stop=self._stop,
                    before_sleep=self._announce,
                )
        except DeadlineExceededError as error:  # the route was held again, until after the deadline
            if error.__cause__ is self._candidate.failure:
                await self._give_up()
            raise
        if isinstance(outcome, Sent):
            return outcome
        failure = outcome.error
        if not outcome.was_sent:
            return failure
        is_transient = failure.retryable or failure.out_of_quota
        if is_transient:
            await self._give_up()
        if self._too_late is not None:
            raise self._too_late
        check_can_leave(outcome, self._limits)
        return failure

    async def _give_up(self) -> None:
        """A call that exhausts a route is one failure for its breaker, however many attempts it made."""
        if self._saw_outage:
            await count_failure(self._candidate.route, self._limits, probe=False)

    def _retry(self, outcome: Sent[Reply] | Failed) -> bool:
        if isinstance(outcome, Sent):
            return False
        self._saw_outage |= outcome.is_outage
        return outcome.was_sent and outcome.can_repeat and outcome.error.retryable

    def _wait(self, _: Any, retries_made: int) -> float:
        candidate, now = self._candidate, self._limits.clock()
        wait = backoff(candidate, retries_made, now)
        if candidate.has_fallback(now):
            return wait  # One that would pass the deadline is not worth trimming: `_stop` leaves.
        trimmed = candidate.before_deadline(wait, now)
        return wait if trimmed is None else trimmed

    def _stop(self, _: Any, retries_made: int, wait: float) -> bool:
        candidate, now = self._candidate, self._limits.clock()
        if (
            retries_made >= self._limits.retries
            or candidate.is_barred(now)
            or candidate.is_held_too_long(now)
        ):
            return True
        if candidate.has_fallback(now):
            return now + wait >= self._limits.deadline.at
        if candidate.before_deadline(wait, now) is None:
            self._too_late = candidate.too_late(wait, now)
        return self._too_late is not None

    async def _announce(self, _: Any, retries_made: int, wait: float) -> None:
        announce_retry(self._candidate, retries_made + 2, wait)


def backoff(candidate: Candidate, retries_made: int, now: float) -> float:
    """The wait before a route that has just failed is asked again. The last resort is given longer."""
    limits, failure, random = candidate.limits, candidate.failure, candidate.limits.random()
    wait = delay(limits.retry, retries_made, failure.retry_after if failure else None, random)
    if failure is None or candidate.has_fallback(now):
        return wait
    longer = busy_delay(limits.retry, retries_made, failure, random)
    return max(wait, min(longer, (limits.deadline.at - now) / 2))  # The attempt needs time too.


def check_can_leave(outcome: Failed, limits: Limits) -> None:
    """Raise the failure, unless another route may be asked in this one's place."""
    failure, accepts = outcome.error, limits.retry.fallback_on
    may_pass = failure.retryable or failure.out_of_quota or failure._suits_another_route
    if not (outcome.can_repeat and (may_pass or (accepts is not None and accepts(failure)))):
        raise failure


def announce_retry(candidate: Candidate, attempt: int, wait: float) -> None:
    name, limits = candidate.route.name, candidate.limits
    limits.deadline.waits_for(_RETRY, name)
    limits.observers.event("retry.scheduled", route=name, attempt=attempt, delay=wait)
