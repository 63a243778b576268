"""One call's stay on one route: its breaker, its hold and its retries."""

import asyncio
from collections.abc import Sequence

from tramai.core.errors import CircuitOpenError, DeadlineExceededError, ProviderError
from tramai.core.messages import Message
from tramai.engine.attempt import Attempt
from tramai.engine.call import Call
from tramai.resilience.retry import delay, retry_after


class _Leave(Exception):
    """The route is not to be used now, for the given reason."""

    def __init__(self, reason: ProviderError) -> None:
        self.reason = reason


class Visit:
    __slots__ = ("_attempt", "_call", "_failure", "_later", "_messages", "_probing", "_route")

    def __init__(self, call: Call, position: int, messages: Sequence[Message]) -> None:
        self._call, self._messages = call, messages
        self._route, self._later = call.plan.routes[position], call.plan.routes[position + 1 :]
        self._attempt: Attempt | None = None
        self._failure: ProviderError | None = None
        self._probing = False

    async def run(self) -> Message | ProviderError:
        """The reply, or why the next route should be tried. An error that ends the call is raised."""
        try:
            try:
                return await self._try()
            except ProviderError as error:
                first = error
            return await retry_after(first, self._try, self._next_wait)
        except _Leave as leave:
            return self._failure or leave.reason
        except ProviderError as error:
            if error is not self._failure:  # an interceptor's
                raise
            transient = error.retryable or error.out_of_quota
            if transient:
                self._count_failure()
            accepts = self._call.runtime.retry.fallback_on
            if self._has_yielded() or not (transient or (accepts is not None and accepts(error))):
                raise
            return error
        finally:
            self._free_probe()

    async def _try(self) -> Message:
        call, route = self._call, self._route
        await self._wait_for_way()
        attempt = self._attempt = Attempt(call, route, self._messages)
        try:
            # A wait for a slot or an allowance can be long, so the attempt looks again before it sends.
            return await attempt.run(self._wait_for_way)
        except ProviderError as error:
            if error is attempt.failure:
                self._failure = error
                if error.retryable and error.retry_after:
                    route.hold.extend(
                        call.runtime.clock(), error.retry_after, call.runtime.retry.max_retry_after
                    )
            raise
        finally:
            if attempt.response is not None:
                if route.hold.until:
                    route.hold.lift(attempt.sent_at)
                if route.circuit.succeeded():
                    call.event("circuit.closed", route=route.name)

    async def _wait_for_way(self) -> None:
        call, route = self._call, self._route
        while route.hold.until or route.circuit.open_until is not None:
            now = call.runtime.clock()
            if self._is_barred(now):
                wait = max((route.circuit.open_until or now) - now, 0.0)
                raise _Leave(
                    CircuitOpenError(
                        "The breaker is open.", retryable=True, retry_after=wait, route=route.name
                    )
                )
            held = ProviderError(
                "The server asked callers to wait.",
                retryable=True,
                retry_after=route.hold.until - now,
                route=route.name,
            )
            if self._should_leave(now):
                raise _Leave(held)
            wait = (route.hold.until if self._has_way_out(now) else route.hold.capped_until) - now
            if wait <= 0:
                self._probing = self._probing or route.circuit.take_probe(now)
                if not self._is_barred(now):  # another thread may have been quicker to the probe
                    return
            else:
                wait = delay(call.runtime.retry, 0, wait, call.runtime.random())
                await asyncio.sleep(self._before_deadline(wait, now, self._failure or held))

    def _next_wait(self, error: BaseException, retries_made: int) -> float | None:
        """How long to wait before another attempt, or `None` to make none."""
        call, failure = self._call, self._failure
        if failure is None or error is not failure or not failure.retryable or self._has_yielded():
            return None
        if self._probing:  # a probe is one request
            self._count_failure()
        now = call.runtime.clock()
        if (
            retries_made >= call.plan.settings.provider_retries
            or self._is_barred(now)
            or self._should_leave(now)
        ):
            return None
        wait = delay(call.runtime.retry, retries_made, failure.retry_after, call.runtime.random())
        if now + wait >= call.deadline_at and self._has_way_out(now):
            return None
        wait = self._before_deadline(wait, now, failure)
        call.event("retry.scheduled", route=self._route.name, attempt=retries_made + 2, delay=wait)
        return wait

    def _before_deadline(self, wait: float, now: float, cause: ProviderError) -> float:
        """`wait`, less any jitter that would pass the deadline. A wait that cannot help is not begun."""
        least = wait / (1 + self._call.runtime.retry.jitter_ratio)
        least = max(least, self._route.hold.capped_until - now)
        if now + least >= self._call.deadline_at:
            self._count_failure()
            raise DeadlineExceededError(
                f"{self._route.name} cannot be tried for {least:.3g} s, which is past the deadline. {cause}"
            ) from cause
        return wait if now + wait < self._call.deadline_at else least

    def _is_barred(self, now: float) -> bool:
        if self._probing or not self._route.circuit.is_open(now):
            return False
        breaker = self._call.runtime.breaker
        steers = breaker is not None and not breaker.fail_fast
        return not (steers and all(route.circuit.is_open(now) for route in self._call.plan.routes))

    def _should_leave(self, now: float) -> bool:
        until, call = self._route.hold.until, self._call
        too_long = until - now > call.runtime.retry.max_retry_after or until >= call.deadline_at
        return too_long and self._has_way_out(now)

    def _has_way_out(self, now: float) -> bool:
        return any(not route.circuit.is_open(now) for route in self._later)

    def _has_yielded(self) -> bool:
        return self._attempt is not None and self._attempt.yielded

    def _count_failure(self) -> None:
        if self._failure is not None and self._route.circuit.failed(
            self._call.runtime.clock(), probe=self._probing
        ):
            self._call.event("circuit.opened", route=self._route.name)
        self._free_probe()

    def _free_probe(self) -> None:
        if self._probing:
            self._probing = False
            self._route.circuit.free_probe()
