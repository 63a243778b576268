"""The routes step: the primary, then each fallback, until one gives a whole reply."""

from collections.abc import Sequence

from tramai.core.errors import CircuitOpenError, ProviderError, RoutesExhaustedError
from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.send.retries import Visit


async def ask(call: Call, messages: Sequence[Message]) -> Message:
    errors: list[ProviderError] = []
    attempts = call.tally.attempts
    for position in range(len(call.binding.routes)):
        outcome = await Visit(call, position, messages).run()
        if isinstance(outcome, Message):
            return outcome
        errors.append(outcome)
    # A provider that calls another engine can raise a CircuitOpenError of its own.
    if call.tally.attempts > attempts or not all(isinstance(error, CircuitOpenError) for error in errors):
        raise RoutesExhaustedError(errors) from errors[-1]
    breaker = call.runtime.breaker
    if breaker is not None and not breaker.fail_fast:
        # The last way out closed only after the others were skipped, so now all are to be tried.
        return await ask(call, messages)
    wait = min(error.retry_after or 0.0 for error in errors)
    raise CircuitOpenError(
        f"The breaker is open for {', '.join(route.name for route in call.binding.routes)}, after repeated "
        f"failures. Try again in {wait:.3g} s, or add a fallback model.",
        retryable=True,
        retry_after=wait,
        route=errors[0].route,
    )
