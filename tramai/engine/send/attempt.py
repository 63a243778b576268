"""One attempt, from its admission to its outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tramai.core.errors import ProviderError
from tramai.engine.routes.route import Route
from tramai.engine.send.admission import Admission, is_outage
from tramai.engine.send.candidate import Candidate, Skipped
from tramai.engine.send.limits import Wait
from tramai.engine.send.spending import Spending
from tramai.engine.send.work import Attempt, Work

Reply = TypeVar("Reply")

REPLY = Wait("a reply from {}", "Raise `deadline`, or lower `timeout` so that a silent route is left sooner.")


@dataclass(slots=True)
class Sent(Generic[Reply]):
    """A provider's whole reply. Whoever reads it then calls `spending.check`."""

    reply: Reply
    route: Route
    attempt: int
    spending: Spending


@dataclass(slots=True)
class Failed:
    error: ProviderError
    was_sent: bool = True  # else the route was skipped
    is_outage: bool = False  # it counts against the breaker, if the route is given up
    can_repeat: bool = True  # no part of the reply has reached the caller


async def attempt(
    work: Work[Reply], candidate: Candidate, on_begin: Callable[[Attempt], None] | None = None
) -> Sent[Reply] | Failed:
    """Send `work` to one route, once. Only what ends the whole call is raised."""
    limits, route = candidate.limits, candidate.route
    try:
        async with Admission(work, candidate) as admission:
            exchange, spending, this = admission.exchange, admission.spending, admission.begin()
            assert spending is not None
            if on_begin is not None:
                on_begin(this)
            limits.deadline.waits_for(REPLY, route.name)
            if limits.observers.lanes:
                limits.observers.event(
                    "route.selected",
                    route=route.name,
                    provider=route.host.vendor,
                    model=route.model,
                    attempt=this.id,
                )
            try:
                with this.timeout:
                    reply = await exchange.run(this)
                if not this.falls_short:
                    this.claim()
                return Sent(reply, route, this.id, spending)
            except ProviderError as error:
                if error is not this.failure:  # an interceptor's
                    raise
            except TimeoutError:
                if not this.timeout.expired:
                    raise
                message = f"Timed out after {limits.timeout:g} s. To wait longer, raise `timeout`."
                this.fail(ProviderError(message, retryable=True))
    except Skipped as skipped:
        return Failed(candidate.failure or skipped.reason, was_sent=False)
    assert this.failure is not None
    candidate.failure = this.failure
    return Failed(this.failure, is_outage=is_outage(this, limits), can_repeat=await exchange.can_repeat())
