"""Tells an outage, which a batch waits out, from a bad item, which it reports."""

from dataclasses import dataclass

from tramai.core.errors import DeadlineExceededError, ProviderError, TramaiError

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 15.0
_SUSPECT_TRIES = 4
_WITNESSES = 3  # further items that must fail, so that a few bad ones cannot stop a batch


@dataclass(slots=True)
class Tries:
    """One item's failures so far."""

    successes_before: int
    count: int = 0
    since: float | None = None


class Patience:
    def __init__(self, seconds: float, concurrency: int) -> None:
        self._seconds, self._limit = seconds, concurrency + _WITNESSES
        self._successes = 0
        self._lost = 0  # items given up to an outage since the last success
        self.reason_to_stop: Exception | None = None

    def begin(self) -> Tries:
        return Tries(self._successes)

    def succeeded(self) -> None:
        self._successes += 1
        self._lost, self.reason_to_stop = 0, None

    def wait(self, tries: Tries, error: Exception, now: float, random: float) -> float | None:
        """How long until the item is tried again, or `None` to report `error`."""
        failure = _outage(error)
        report = error.report if isinstance(error, TramaiError) else None
        if failure is None or (report is not None and report.tool_calls):  # its tools must not run twice
            return None
        tries.count += 1
        tries.since = now if tries.since is None else tries.since
        # One input can make a server fail. If others got through beside it, this is likely such a one.
        if (
            failure.status == 500
            and self._successes > tries.successes_before
            and tries.count >= _SUSPECT_TRIES
        ):
            return None
        left = tries.since + self._seconds - now
        if failure.retryable and left > 0 and not self._lost:
            backoff = min(_FIRST_WAIT * 2.0 ** min(tries.count - 1, 16), _LONGEST_WAIT)
            return min((failure.retry_after or backoff) * (1 + random / 4), left)
        self._lost += 1
        if self._lost >= self._limit:
            self.reason_to_stop = error
        return None


def _outage(error: BaseException | None) -> ProviderError | None:
    """The failure behind `error`, if any other item would have met it too."""
    if isinstance(error, DeadlineExceededError):
        if error.__cause__ is None and error.report is not None and not error.report.attempts:
            return ProviderError("The deadline passed in a queue.", retryable=True)
        error = error.__cause__
    if isinstance(error, ProviderError) and (error.retryable or error.out_of_quota or error.status == 401):
        return error
    return None
