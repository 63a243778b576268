"""All that an attempt must hold before it is sent, taken in one place and given back in one."""

import asyncio
import os
from typing import Generic, Self, TypeVar

from tramai.concurrency.timeouts import Timeout
from tramai.engine.routes.route import Route
from tramai.engine.send.candidate import Candidate
from tramai.engine.send.limits import Limits, Wait
from tramai.engine.send.spending import Spending
from tramai.engine.send.work import Attempt, Exchange, Work
from tramai.resilience.rate_limiter import RateLimiter
from tramai.resilience.retry import delay

Reply = TypeVar("Reply")

_HOLD = Wait("{}, whose server asked callers to wait", "Raise `deadline`, or add a fallback model.")
_SET_UP = Wait("the provider to get {} ready")
_SHARED_STATE = Wait("Redis, for the shared state of {}")
_SLOT = Wait(
    "a free slot of {}", "Raise `deadline`, or the provider's `max_concurrency`.", behind_others=True
)
_RATE_LIMIT = Wait("its turn at the rate limit of {}", "Raise `deadline`, or add a fallback model.")


class Admission(Generic[Reply]):
    """An `async with` block that owns the probe, the hold, the allowances, the slot and the rate ticket.

    Entering raises `Skipped` if the next route should be tried. It never sleeps while it holds a slot,
    since the provider's other models share those.
    """

    __slots__ = ("_attempt", "_candidate", "_probing", "_slot", "_ticket", "_work", "exchange", "spending")

    exchange: Exchange[Reply]

    def __init__(self, work: Work[Reply], candidate: Candidate) -> None:
        self._work, self._candidate = work, candidate
        self._probing = False
        self._slot: asyncio.Semaphore | None = None
        self._ticket = ""  # its place in the provider's rate limits
        self._attempt: Attempt | None = None
        self.spending: Spending | None = None

    async def __aenter__(self) -> Self:
        limits, route = self._candidate.limits, self._candidate.route
        host = route.host
        try:
            while True:
                if route.may_be_unwell:
                    await self._wait_for_route(holds_slot=False)
                if host.prepare is not None:
                    limits.deadline.waits_for(_SET_UP, route.name)
                    await host.prepare(route.model)
                self.exchange = self._work.exchange(route)
                spending = self.spending = Spending(self.exchange, route, limits)
                if self.exchange.is_slow_to_estimate():
                    await spending.estimate_ahead()
                is_hedge = self._candidate.hedges is not None
                if is_hedge and not spending.fits_budget_twice():
                    self._candidate.skip_if_hedge()
                spending.fit_budget()
                if limits.allowances and not await spending.reserve(wait=not is_hedge):
                    self._candidate.skip_if_hedge()
                if host.rate_limiter is None:
                    await self._take_slot()
                else:
                    await self._take_slot_and_ticket(host.rate_limiter, spending.expected_tokens())
                # Those waits can be long, and the route may have been held or opened meanwhile.
                if not route.may_be_unwell or await self._wait_for_route(holds_slot=True):
                    limits.check_open()
                    return self
                await self._give_back()
        except BaseException:
            await self.__aexit__()
            raise

    def begin(self) -> Attempt:
        """From here on the request counts as sent."""
        limits, route = self._candidate.limits, self._candidate.route
        limits.tally.attempts += 1
        limits.tally.route = route.name
        timeout, on_first_piece = Timeout(limits.timeout), self._pass_probe if self._probing else None
        attempt = Attempt(
            limits.tally.attempts, route, limits.clock(), timeout, limits.observers, on_first_piece
        )
        self._attempt = attempt
        self._candidate.began(attempt)
        return attempt

    async def __aexit__(self, *_: object) -> None:
        attempt = self._attempt
        self._free_slot()
        try:
            if attempt is not None and self.spending is not None:
                attempt.on_first_piece = None  # a cycle
                self.spending.charge(attempt)
                await self._note_verdict(attempt)
        finally:
            try:
                if self._probing:
                    await self._free_probe()
            finally:
                if self._ticket or (self.spending is not None and self.spending.reserved):
                    await self._give_back()

    async def _wait_for_route(self, *, holds_slot: bool) -> bool:
        """Wait out a hold, and take a probe that is due. False if it would sleep and `holds_slot`."""
        candidate = self._candidate
        limits, route = candidate.limits, candidate.route
        tell = limits.observers.event
        limits.deadline.waits_for(_SHARED_STATE, route.name)
        await (route.health.recheck if holds_slot else route.health.refresh)(tell)
        while True:
            now = limits.clock()
            if not self._probing:
                candidate.skip_if_barred(now)
            if (left := candidate.hold_left(now)) > 0:
                candidate.skip_if_hedge()
                if holds_slot:
                    return False
                wait = delay(limits.retry, 0, left, limits.random())
                if (trimmed := candidate.before_deadline(wait, now)) is None:
                    raise candidate.too_late(wait, now)
                limits.deadline.waits_for(_HOLD, route.name)
                await asyncio.sleep(trimmed)
                await route.health.refresh(tell)
                continue
            if route.circuit.open_until is not None and not route.circuit.is_open(now):
                self._probing = await route.health.take_probe(tell)
            if self._probing or not candidate.is_barred(now):  # another caller may have taken the probe
                return True

    async def _take_slot(self) -> None:
        host = self._candidate.route.host
        self._candidate.limits.deadline.waits_for(_SLOT, host.name)
        slots = host.slots()
        if self._candidate.hedges is not None and slots.locked():
            self._candidate.skip_if_hedge()
        await slots.acquire()
        self._slot = slots
        if slots.locked():
            (host.shared or host).has_been_full = True

    def _free_slot(self) -> None:
        if self._slot is not None:
            self._slot.release()
            self._slot = None

    async def _take_slot_and_ticket(self, limiter: RateLimiter, tokens: int) -> None:
        """A ticket counts from when it is taken, so it is kept only if a slot is free at that moment."""
        candidate = self._candidate
        host, tell = candidate.route.host, candidate.limits.observers.event
        candidate.skip_if_rate_limited(tokens, is_next=False)
        if limiter.has_line():
            candidate.skip_if_hedge()

        def name_the_wait() -> None:
            is_limited = not host.slots().locked() or limiter.expected_wait(tokens, is_next=True) > 0
            candidate.limits.deadline.waits_for(_RATE_LIMIT if is_limited else _SLOT, host.name)

        try:
            name_the_wait()
            async with limiter.in_line(tokens):
                while True:
                    await self._take_slot()
                    self._ticket = os.urandom(12).hex()
                    if await limiter.try_take(self._ticket, tokens, tell):
                        return
                    self._free_slot()
                    candidate.skip_if_hedge()
                    candidate.skip_if_rate_limited(tokens, is_next=True)
                    name_the_wait()
                    await limiter.take(self._ticket, tokens, tell)
                    if not host.slots().locked():
                        return await self._take_slot()
                    await limiter.correct(self._ticket, None, tell)
        except asyncio.CancelledError:
            name_the_wait()  # what holds up the head of the line may have changed
            raise

    async def _give_back(self) -> None:
        """Free the slot, the reservations and the ticket, and count against them what was used."""
        self._free_slot()
        spending, limiter = self.spending, self._candidate.route.host.rate_limiter
        assert spending is not None
        ticket, self._ticket = self._ticket, ""
        try:
            await spending.settle()
        finally:
            if ticket and limiter is not None:
                used = spending.usage.total_tokens if spending.usage else 0
                tell = self._candidate.limits.observers.event
                await limiter.correct(ticket, None if self._attempt is None else used, tell)

    async def _note_verdict(self, attempt: Attempt) -> None:
        limits, route, failure = self._candidate.limits, attempt.route, attempt.failure
        outage, usage = is_outage(attempt, limits), self.spending.usage if self.spending else None
        counts_now = self._candidate.ended(attempt, usage, is_outage=outage)
        if attempt.answered:
            await _count_success(attempt)
        elif failure is not None:
            if failure.retryable and failure.retry_after:
                await route.health.held(
                    failure.retry_after, limits.retry.max_retry_after, limits.observers.event
                )
            if counts_now or (self._probing and outage):  # a probe is one request
                await count_failure(route, limits, probe=self._probing)

    async def _pass_probe(self) -> None:
        """A stream may last for minutes, and its first piece already shows that the route is back."""
        assert self._attempt is not None
        self._attempt.on_first_piece = None
        await _count_success(self._attempt)
        await self._free_probe()

    async def _free_probe(self) -> None:
        self._probing = False
        await self._candidate.route.health.free_probe(self._candidate.limits.observers.event)


def is_outage(attempt: Attempt, limits: Limits) -> bool:
    """Whether a failed attempt says something about the route, and not about this request or its caller."""
    failure = attempt.failure
    if failure is None or (attempt.timeout.expired and not limits.timeout_counts):
        return False
    return failure.retryable or failure.out_of_quota


async def count_failure(route: Route, limits: Limits, *, probe: bool) -> None:
    if await route.health.failed(probe, limits.observers.event):
        limits.observers.event("circuit.opened", route=route.name)


async def _count_success(attempt: Attempt) -> None:
    if await attempt.route.health.succeeded(attempt.sent_at, attempt.observers.event):
        attempt.observers.event("circuit.closed", route=attempt.route.name)
