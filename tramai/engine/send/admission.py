"""Whether a call may use a route now: its breaker and its hold."""

import asyncio

from tramai.core.errors import CircuitOpenError, DeadlineExceededError, ProviderError
from tramai.engine.call import Call
from tramai.resilience.retry import delay


class Leave(Exception):
    """The route is not to be used now, for the given reason."""

    def __init__(self, reason: ProviderError) -> None:
        self.reason = reason


class Gate:
    """One call's view of one of its routes. `failure` is how its latest attempt there failed."""

    __slots__ = ("_call", "_later", "failure", "probing", "route")

    def __init__(self, call: Call, position: int) -> None:
        self._call = call
        self.route, self._later = call.binding.routes[position], call.binding.routes[position + 1 :]
        self.failure: ProviderError | None = None
        self.probing = False

    async def wait(self) -> bool:
        """Return when a request may be sent, with whether that took a wait. Else raise `Leave`."""
        call, route, waited = self._call, self.route, False
        while route.hold.until or route.circuit.open_until is not None:
            now = call.runtime.clock()
            if self.is_barred(now):
                left = max((route.circuit.open_until or now) - now, 0.0)
                message = "The breaker is open."
                raise Leave(CircuitOpenError(message, retryable=True, retry_after=left, route=route.name))
            left = route.hold.until - now
            held = ProviderError(
                "The server asked callers to wait.", retryable=True, retry_after=left, route=route.name
            )
            if self.is_held_too_long(now):
                raise Leave(held)
            wait = left if self.has_way_out(now) else route.hold.capped_until - now
            if wait > 0:
                wait = delay(call.runtime.retry, 0, wait, call.runtime.random())
                await asyncio.sleep(await self.before_deadline(wait, now, self.failure or held))
                await route.health.refresh(call.event)
                waited = True
                continue
            if route.circuit.open_until is not None and not route.circuit.is_open(now):
                self.probing = await route.health.take_probe(call.event)
            if not self.is_barred(now):  # another caller may have been quicker to the probe
                break
        return waited

    async def before_deadline(self, wait: float, now: float, cause: ProviderError) -> float:
        """`wait`, less any jitter that would pass the deadline. A wait that cannot help is not begun."""
        call = self._call
        least = max(wait / (1 + call.runtime.retry.jitter_ratio), self.route.hold.capped_until - now)
        if now + least >= call.deadline_at:
            await self.count_failure()
            raise DeadlineExceededError(
                f"{self.route.name} cannot be tried for {least:.3g} s, which is past the deadline. {cause}"
            ) from cause
        return wait if now + wait < call.deadline_at else least

    def is_barred(self, now: float) -> bool:
        if self.probing or not self.route.circuit.is_open(now):
            return False
        breaker = self._call.runtime.breaker
        steers = breaker is not None and not breaker.fail_fast
        return not (steers and all(route.circuit.is_open(now) for route in self._call.binding.routes))

    def is_held_too_long(self, now: float) -> bool:
        until, call = self.route.hold.until, self._call
        too_long = until - now > call.runtime.retry.max_retry_after or until >= call.deadline_at
        return too_long and self.has_way_out(now)

    def has_way_out(self, now: float) -> bool:
        return any(not route.circuit.is_open(now) for route in self._later)

    async def count_failure(self) -> None:
        call = self._call
        if self.failure is not None and await self.route.health.failed(self.probing, call.event):
            call.event("circuit.opened", route=self.route.name)
        await self.free_probe()

    async def free_probe(self) -> None:
        if self.probing:
            self.probing = False
            await self.route.health.free_probe(self._call.event)
