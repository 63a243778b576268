"""When and how long to wait before another attempt on one route."""

from collections.abc import Callable
from dataclasses import dataclass

from tramai.core.backoff import doubling, jittered
from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError, ProviderError

_INITIAL_DELAY = 0.05
_BUSY_DELAY = 1.0
_BUSY_STATUSES = (429, 529)


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """The waits between attempts on one route. How many attempts there are is the setting `provider_retries`.

    A wait is the server's hint, or else `initial_delay * 2**n`. It is capped, and then grows by its jitter.

    Args:
        initial_delay: The first wait, in seconds.
        max_retry_after: The cap. A call that is asked to wait longer leaves for a fallback, if it has one.
        jitter_ratio: The most that a wait grows by at random, as a share of itself.
        fallback_on: Given an error that would be raised at once, such as a 401, says whether to try the
            next route.

    Raises:
        ConfigurationError: A number is negative, or `fallback_on` is no function.
    """

    initial_delay: float = _INITIAL_DELAY
    max_retry_after: float = 30
    jitter_ratio: float = 0.2
    fallback_on: Callable[[ProviderError], bool] | None = None

    def __post_init__(self) -> None:
        for name in ("initial_delay", "max_retry_after", "jitter_ratio"):
            check_number(name, getattr(self, name), zero=True)
        if self.fallback_on is not None and (
            isinstance(self.fallback_on, type) or not callable(self.fallback_on)
        ):
            raise ConfigurationError(
                "fallback_on must be a function, such as lambda error: error.status == 401."
            )


def delay(policy: RetryPolicy, retries_made: int, hint: float | None, random: float) -> float:
    """The wait before the next attempt. `random` is between 0 and 1."""
    longest = policy.max_retry_after
    wait = doubling(policy.initial_delay, retries_made, longest) if hint is None else min(hint, longest)
    return jittered(wait, policy.jitter_ratio, random)


def busy_delay(policy: RetryPolicy, retries_made: int, failure: ProviderError, random: float) -> float:
    """The longer wait for a busy server that names none, where no other route is left. Else 0."""
    if failure.status not in _BUSY_STATUSES or failure.retry_after is not None:
        return 0.0
    if policy.initial_delay != _INITIAL_DELAY:
        return 0.0
    return jittered(doubling(_BUSY_DELAY, retries_made, policy.max_retry_after), policy.jitter_ratio, random)
