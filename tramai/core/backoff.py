"""Waiting and trying again, on tenacity. Calls, batches and stages differ only in the parts they pass."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_DOUBLINGS = 64  # far past any cap, and short of an overflow


def doubling(first: float, retries_made: int, longest: float) -> float:
    """A wait that starts at `first` seconds and doubles with each retry, up to `longest`."""
    return min(first * 2.0 ** min(retries_made, _MOST_DOUBLINGS), longest)


def jittered(wait: float, ratio: float, random: float) -> float:
    """`wait`, longer by up to `ratio` of itself, so that callers spread out. `random` is from 0 to 1."""
    return wait * (1 + ratio * random)


async def keep_trying(
    failed: T,
    attempt: Callable[[], Awaitable[T]],
    *,
    retry: Callable[[T], bool],
    wait: Callable[[T, int], float],
    stop: Callable[[T, int, float], bool],
    before_sleep: Callable[[T, int, float], Awaitable[None]] | None = None,
) -> T:
    """Go on from a first outcome that `failed`, and give the last outcome. Exceptions are not retried.

    After each outcome the parts are asked in this order. The numbers are the retries made, and the wait.

    - `retry`: is this a failure that another attempt may mend?
    - `wait`: how many seconds until that attempt?
    - `stop`: is it time to give up all the same?

    Work that succeeds at once never comes here, and so does not pay for tenacity or its import.
    """
    from tenacity import AsyncRetrying, RetryCallState, retry_if_result

    latest, is_first = failed, True

    async def next_outcome() -> T:
        nonlocal latest, is_first
        if not is_first:  # tenacity takes the failure that has already happened for its first attempt
            latest = await attempt()
        is_first = False
        return latest

    async def announce(state: RetryCallState) -> Any:
        if before_sleep is not None:
            await before_sleep(latest, state.attempt_number - 1, state.upcoming_sleep)

    await AsyncRetrying(
        retry=retry_if_result(retry),
        wait=lambda state: wait(latest, state.attempt_number - 1),
        stop=lambda state: stop(latest, state.attempt_number - 1, state.upcoming_sleep),
        before_sleep=announce,
        retry_error_callback=lambda _: None,
    )(next_outcome)
    return latest
