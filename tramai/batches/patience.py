"""Tells an outage, which a batch waits out, from a bad item, which it reports."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any

from tramai.core.backoff import doubling, jittered, keep_trying
from tramai.core.errors import DeadlineExceededError, ProviderError, TramaiError

_FIRST_WAIT, _LONGEST_WAIT, _JITTER = 0.5, 15.0, 0.25
_SUSPECT_TRIES = 4
_WITNESSES = 3  # further items that must fail, so that a few bad ones cannot stop a batch

Outcome = tuple[Any, Exception | None]  # a value, or else an error


class Patience:
    def __init__(self, seconds: float, concurrency: int) -> None:
        self._seconds, self._limit = seconds, concurrency + _WITNESSES
        self._successes = 0
        self._lost = 0  # items given up to an outage since the last success
        self.reason_to_stop: Exception | None = None

    async def run(self, attempt: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """The last outcome of one item. It keeps its place while it waits, so an outage uses up no input."""
        successes_before = self._successes
        outcome = await attempt()
        if _outage(outcome):
            outcome = await self._wait_out(outcome, attempt, successes_before)
        if outcome[1] is None:
            self._successes += 1
            self._lost, self.reason_to_stop = 0, None
        return outcome

    async def _wait_out(
        self, failed: Outcome, attempt: Callable[[], Awaitable[Outcome]], successes_before: int
    ) -> Outcome:
        now = asyncio.get_running_loop().time
        give_up_at = now() + self._seconds

        def wait(outcome: Outcome, retries_made: int) -> float:
            failure = _outage(outcome)
            hinted = failure.retry_after if failure else None
            seconds = hinted or doubling(_FIRST_WAIT, retries_made, _LONGEST_WAIT)
            return min(jittered(seconds, _JITTER, random.random()), give_up_at - now())

        def stop(outcome: Outcome, retries_made: int, seconds: float) -> bool:
            failure = _outage(outcome)
            assert failure is not None
            # One input can make a server fail. If others got through beside it, this is likely such a one.
            others_got_through = self._successes > successes_before
            if failure.status == 500 and others_got_through and retries_made + 1 >= _SUSPECT_TRIES:
                return True
            if failure.retryable and seconds > 0 and not self._lost:
                return False
            self._lost += 1
            if self._lost >= self._limit:
                self.reason_to_stop = outcome[1]
            return True

        return await keep_trying(
            failed, attempt, retry=lambda each: bool(_outage(each)), wait=wait, stop=stop
        )


def _outage(outcome: Outcome) -> ProviderError | None:
    """The failure behind an outcome, if any other item would have met it too."""
    error: BaseException | None = outcome[1]
    if isinstance(error, TramaiError) and error.report is not None and error.report.tool_calls:
        return None  # its tools must not run twice
    if isinstance(error, DeadlineExceededError):
        if error.__cause__ is None and error.report is not None and not error.report.attempts:
            return ProviderError("The deadline passed in a queue.", retryable=True)
        error = error.__cause__
    if not isinstance(error, ProviderError):
        return None
    is_bad_key = error.status == 401 or error._is_bad_key
    return error if error.retryable or error.out_of_quota or is_bad_key else None
