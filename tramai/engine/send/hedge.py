"""`hedge_after`: a second attempt beside one that is slow to answer."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from tramai.engine.send.attempt import REPLY, Failed, Sent, attempt
from tramai.engine.send.candidate import Candidate
from tramai.engine.send.members import Member, Members
from tramai.engine.send.work import Attempt, Work

Reply = TypeVar("Reply")


def hedged_attempt(work: Work[Reply], candidate: Candidate) -> Awaitable[Sent[Reply] | Failed]:
    """As `attempt`, with a hedge if the call asks for one."""
    seconds = candidate.limits.hedge_after
    return attempt(work, candidate) if seconds is None else _Race(work, candidate, seconds).run()


def _next_route(original: Candidate) -> Candidate:
    """Another member of its pool, else the first fallback that is not held or open, else the same route."""
    limits, now = original.limits, original.limits.clock()
    if isinstance(original, Member) and (other := original.best_other(now)):
        return other
    routes = [route for route in original.later if route.is_well(now)]
    if not routes:
        return original.again()
    if routes[0].pool is None:
        return Candidate(routes, 0, limits)
    members = Members(routes, 0, limits)
    return members.candidate(members.choose(members.all, now))


def _wait_only_for(candidate: Candidate) -> None:
    """Rivals share a deadline, whose error would else name the one that began to wait last."""
    candidate.limits.deadline.waits_for(REPLY, candidate.route.name)


class _Race(Generic[Reply]):
    """The first attempt to `claim` wins, and the other is cancelled. If neither does, the original counts."""

    def __init__(self, work: Work[Reply], original: Candidate, seconds: float) -> None:
        self._work, self._original, self._seconds = work, original, seconds
        route = original.route
        self._budget = route.hedges if route.pool is None else route.pool.hedges
        self._tasks: dict[Candidate, asyncio.Task[Sent[Reply] | Failed | Exception]] = {}
        self._sent: dict[Candidate, Attempt] = {}
        self._winner: Candidate | None = None
        self._due = asyncio.Event()  # it is time to hedge, or there is no need
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> Sent[Reply] | Failed:
        original = self._original
        try:
            async with asyncio.TaskGroup() as group:
                first = self._tasks[original] = group.create_task(self._attempt(original))
                first.add_done_callback(lambda _: self._due.set())
                await self._due.wait()
                if self._is_waiting() and self._budget.take():
                    hedge = _next_route(original)
                    hedge.hedges = self._sent[original]
                    self._tasks[hedge] = group.create_task(self._attempt(hedge))
        finally:
            if self._timer is not None:
                self._timer.cancel()
            if len(self._tasks) > max(len(self._sent), 1):
                self._budget.give_back()
            for each in self._sent.values():
                each.on_claim = None  # a cycle
        return self._outcome(self._winner or original)

    def _is_waiting(self) -> bool:
        sent = self._sent.get(self._original)
        if sent is None or self._tasks[self._original].done():
            return False
        return self._winner is None and not sent.answered and sent.failure is None

    async def _attempt(self, candidate: Candidate) -> Sent[Reply] | Failed | Exception:
        try:
            return await attempt(self._work, candidate, partial(self._began, candidate))
        except Exception as error:  # whatever it is, the other attempt goes on
            return error
        finally:
            for rival in self._sent:
                if self._winner is None and rival is not candidate and not self._tasks[rival].done():
                    _wait_only_for(rival)

    def _began(self, candidate: Candidate, sent: Attempt) -> None:
        self._sent[candidate], sent.on_claim = sent, partial(self._claim, candidate)
        if candidate.hedges is None:  # the time spent in admission is not the server's
            self._budget.count_request()
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._due.set)
        else:
            sent.observers.event(
                "hedge.sent", route=sent.route.name, attempt=sent.id, hedges=candidate.hedges.id
            )

    def _claim(self, candidate: Candidate) -> None:
        if self._winner is None:
            self._winner = candidate
            _wait_only_for(candidate)
            self._drop_all_but(candidate)
        elif self._winner is not candidate:  # its provider swallowed the cancellation
            raise asyncio.CancelledError

    def _drop_all_but(self, winner: Candidate) -> None:
        for candidate, task in self._tasks.items():
            if candidate is not winner:
                sent = self._sent.get(candidate)
                if sent is None or sent.failure is None:  # one that has failed is only telling its breaker
                    task.cancel()
                if sent is not None and sent.failure is None:
                    sent.observers.event("hedge.lost", route=sent.route.name, attempt=sent.id)

    def _outcome(self, decider: Candidate) -> Sent[Reply] | Failed:
        if self._winner is None:
            self._drop_all_but(decider)
        if decider in self._sent:
            decider.limits.tally.route = decider.route.name
        outcome = self._tasks[decider].result()
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, Failed) and decider.route is not self._original.route:
            return replace(outcome, is_outage=False)  # it says nothing of the route that was being tried
        return outcome
