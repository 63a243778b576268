"""One call's stay on one route: its attempts, and the waits between them."""

from collections.abc import Sequence

from tramai.core.errors import ProviderError
from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.send.admission import Gate, Leave
from tramai.engine.send.attempt import Attempt
from tramai.resilience.retry import delay, keep_trying


class Visit:
    __slots__ = ("_attempt", "_call", "_gate", "_messages")

    def __init__(self, call: Call, position: int, messages: Sequence[Message]) -> None:
        self._call, self._messages = call, messages
        self._gate = Gate(call, position)
        self._attempt: Attempt | None = None

    async def run(self) -> Message | ProviderError:
        """The reply, or why the next route should be tried. An error that ends the call is raised."""
        gate = self._gate
        try:
            try:
                return await self._try()
            except ProviderError as error:
                first = error
            return await keep_trying(first, self._try, self._next_wait)
        except Leave as leave:
            return gate.failure or leave.reason
        except ProviderError as error:
            if error is not gate.failure:  # an interceptor's
                raise
            transient = error.retryable or error.out_of_quota
            if transient:
                await gate.count_failure()
            accepts = self._call.runtime.retry.fallback_on
            if self._has_yielded() or not (transient or (accepts is not None and accepts(error))):
                raise
            return error
        finally:
            await gate.free_probe()

    async def _try(self) -> Message:
        call, gate, route = self._call, self._gate, self._gate.route
        await route.health.refresh(call.event)
        await gate.wait()
        attempt = self._attempt = Attempt(call, gate, self._messages)
        try:
            return await attempt.run()
        except ProviderError as error:
            if error is attempt.failure:
                gate.failure = error
                if error.retryable and error.retry_after:
                    await route.health.held(error.retry_after, call.runtime.retry.max_retry_after, call.event)
            raise
        finally:
            if attempt.response is not None and await route.health.succeeded(attempt.sent_at, call.event):
                call.event("circuit.closed", route=route.name)

    async def _next_wait(self, error: BaseException, retries_made: int) -> float | None:
        """How long to wait before another attempt, or `None` to make none."""
        call, gate, failure = self._call, self._gate, self._gate.failure
        if failure is None or error is not failure or not failure.retryable or self._has_yielded():
            return None
        if gate.probing:  # a probe is one request
            await gate.count_failure()
        now = call.runtime.clock()
        if (
            retries_made >= call.binding.settings.provider_retries
            or gate.is_barred(now)
            or gate.is_held_too_long(now)
        ):
            return None
        wait = delay(call.runtime.retry, retries_made, failure.retry_after, call.runtime.random())
        if now + wait >= call.deadline_at and gate.has_way_out(now):
            return None
        wait = await gate.before_deadline(wait, now, failure)
        call.event("retry.scheduled", route=gate.route.name, attempt=retries_made + 2, delay=wait)
        return wait

    def _has_yielded(self) -> bool:
        return self._attempt is not None and self._attempt.yielded
