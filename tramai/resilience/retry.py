"""When and how long to wait before another attempt on one route."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError, ProviderError

T = TypeVar("T")

_MOST_DOUBLINGS = 64  # far past any cap, and short of an overflow


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    """Waits between attempts. `fallback_on` sends errors that would be raised at once to the next route."""

    initial_delay: float = 0.05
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
    wait = policy.initial_delay * 2.0 ** min(retries_made, _MOST_DOUBLINGS) if hint is None else hint
    return min(wait, policy.max_retry_after) * (1 + policy.jitter_ratio * random)


async def keep_trying(
    first: ProviderError,
    attempt: Callable[[], Awaitable[T]],
    next_wait: Callable[[BaseException, int], Awaitable[float | None]],
) -> T:
    """Go on from a `first` failure until `attempt` succeeds or `next_wait(error, retries_made)` is `None`.

    A call that succeeds at once never comes here, and so does not pay for tenacity or its import.
    """
    from tenacity import AsyncRetrying, RetryCallState

    wait: float | None = None

    async def goes_on(state: RetryCallState) -> bool:
        nonlocal wait
        error = state.outcome.exception() if state.outcome else None
        wait = None if error is None else await next_wait(error, state.attempt_number - 1)
        return wait is not None

    untold = [first]

    async def once() -> T:
        if untold:  # tenacity takes the failure that has already happened for its first attempt
            raise untold.pop()
        return await attempt()

    return await AsyncRetrying(retry=goes_on, wait=lambda _: wait or 0.0)(once)
