"""A request to a pool: a member that fails hands it over to another, and only then is any asked again."""

from collections import Counter
from typing import Any, Generic, TypeVar

from tramai.core.backoff import keep_trying
from tramai.core.errors import ProviderError
from tramai.engine.routes.route import Route
from tramai.engine.send.attempt import Failed, Sent
from tramai.engine.send.hedge import hedged_attempt
from tramai.engine.send.members import Member, Members
from tramai.engine.send.retries import announce_retry, backoff, check_can_leave
from tramai.engine.send.work import Work

Reply = TypeVar("Reply")


async def send_to_pool(work: Work[Reply], members: Members) -> Sent[Reply] | tuple[ProviderError, ...]:
    """The reply, or each member's last failure. An error that ends the call is raised."""
    member = members.candidate(members.choose(members.left, members.limits.clock()))
    outcome = await hedged_attempt(work, member)
    return outcome if isinstance(outcome, Sent) else await _Handover(work, members, member).run(outcome)


class _Handover(Generic[Reply]):
    """Takes over once the first member has failed. Each member has its own retries and its own backoff."""

    def __init__(self, work: Work[Reply], members: Members, first: Member) -> None:
        self._work, self._members, self._limits = work, members, members.limits
        self._member = first  # the one that was asked last, and then the one to ask next
        self._errors: dict[Route, ProviderError] = {}
        self._attempts: Counter[Route] = Counter()

    async def run(self, first: Failed) -> Sent[Reply] | tuple[ProviderError, ...]:
        start: Sent[Reply] | Failed = first
        outcome = await keep_trying(
            start,
            lambda: hedged_attempt(self._work, self._member),
            retry=self._retry,
            wait=self._wait,
            stop=lambda *_: not self._members.left,
            before_sleep=self._announce,
        )
        return (
            outcome if isinstance(outcome, Sent) else tuple(self._errors[each] for each in self._members.all)
        )

    def _retry(self, outcome: Sent[Reply] | Failed) -> bool:
        if isinstance(outcome, Sent):
            return False
        if self._member.stepped_aside:
            return True
        route, limits = self._member.route, self._limits
        error = self._errors[route] = outcome.error
        if outcome.was_sent:
            check_can_leave(outcome, limits)
            self._attempts[route] += 1
        if outcome.was_sent and error.retryable and self._attempts[route] <= limits.retries:
            wait = backoff(self._member, self._attempts[route] - 1, limits.clock())
            self._members.retry_at = {**self._members.retry_at, route: limits.clock() + wait}
        else:
            self._members.give_up(route)
        return True

    def _wait(self, *_: Any) -> float:
        """Choose the next member, and give what is left of its backoff."""
        members, now = self._members, self._limits.clock()
        while members.left:
            route = members.choose(members.left, now)
            member = self._member = members.candidate(route)
            member.failure = self._errors.get(route)
            wait = members.retry_at.get(route, now) - now
            if wait <= 0 or member.is_barred(now) or member.is_held_too_long(now):
                return 0.0  # admission skips one that is barred or held
            if not member.has_fallback(now):
                if (trimmed := member.before_deadline(wait, now)) is not None:
                    return trimmed
                if len(members.left) == 1:
                    raise member.too_late(wait, now)
            elif now + wait < self._limits.deadline.at:
                return wait
            members.give_up(route)
        return 0.0

    async def _announce(self, _: Any, __: int, wait: float) -> None:
        if attempts := self._attempts[self._member.route]:
            announce_retry(self._member, attempts + 1, wait)
