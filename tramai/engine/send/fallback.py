"""`send`: the first route, then each fallback, until one gives a whole reply."""

from collections.abc import Sequence
from typing import TypeVar

from tramai.core.errors import CircuitOpenError, ProviderError, RoutesExhaustedError
from tramai.engine.routes.route import Route
from tramai.engine.send.attempt import Failed, Sent
from tramai.engine.send.candidate import Candidate
from tramai.engine.send.handover import send_to_pool
from tramai.engine.send.hedge import hedged_attempt
from tramai.engine.send.limits import Limits
from tramai.engine.send.members import Members
from tramai.engine.send.retries import Retries
from tramai.engine.send.work import Work

Reply = TypeVar("Reply")


async def send(work: Work[Reply], routes: Sequence[Route], limits: Limits) -> Sent[Reply]:
    """Try `routes` in their order. Each attempt is charged to `limits.tally`, whatever becomes of it."""
    errors: tuple[ProviderError, ...] = ()
    attempts = limits.tally.attempts
    while len(errors) < len(routes):
        if routes[len(errors)].pool is not None:
            pooled = await send_to_pool(work, Members(routes, len(errors), limits))
            if isinstance(pooled, Sent):
                return pooled
            errors += pooled
            continue
        candidate = Candidate(routes, len(errors), limits)
        first = await hedged_attempt(work, candidate)
        outcome = await Retries(work, candidate).run(first) if isinstance(first, Failed) else first
        if isinstance(outcome, Sent):
            return outcome
        errors += (outcome,)
    # A provider that calls another engine can raise a CircuitOpenError of its own.
    if limits.tally.attempts > attempts or not all(isinstance(error, CircuitOpenError) for error in errors):
        raise RoutesExhaustedError(errors) from errors[-1]
    if limits.steers:
        # The breakers changed while we went through them, so each route seemed to have a better one.
        return await send(work, routes, limits)
    wait = min(error.retry_after or 0.0 for error in errors)
    raise CircuitOpenError(
        f"The breaker is open for {', '.join(route.name for route in routes)}, after repeated "
        f"failures. Try again in {wait:.3g} s, or add a fallback model.",
        retryable=True,
        retry_after=wait,
        route=errors[0].route,
    )
