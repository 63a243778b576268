"""Tokens or money that calls in many processes draw on."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from tramai.concurrency.timeouts import Timeout
from tramai.core.checks import check_number
from tramai.core.errors import AllowanceExceededError, ConfigurationError, StoreError
from tramai.core.protocols.allowance import BaseAllowance, Claim
from tramai.redis.account import Counts, open_account
from tramai.redis.scripts import keep_renewing, spawn
from tramai.resilience.allowance import check_limits, fit
from tramai.storage.redis import LONGEST, Keys

_FIRST_POLL, _SLOWEST_POLL = 0.01, 0.2  # seconds; other processes do not say when they settle
_RELEASE = 0.2  # seconds that a cancelled call waits to free its reservation, which is else freed later


@dataclass(frozen=True, slots=True)
class Remaining:
    """What is not yet spent, `None` where there is no limit; and the seconds left of a running period."""

    tokens: int | None
    cost: float | None
    renews_in: float | None


class RedisAllowance(BaseAllowance):
    """A limit on tokens or cost that many processes share. While Redis is down, its calls are refused.

    Making one does no I/O, and there is nothing to close.

    Args:
        url_or_client: A URL or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster.
        name: Processes that use the same name share the allowance.
        tokens: The most tokens.
        cost: The most US dollars.
        period: The seconds after which it is whole again. With None, it never is.
        prefix: Starts each Redis key.

    Raises:
        ConfigurationError: An argument is not valid, or the `redis` extra is missing.
    """

    def __init__(
        self,
        url_or_client: object,
        name: str,
        *,
        tokens: int | None = None,
        cost: float | None = None,
        period: float | None = None,
        prefix: str = "tramai",
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f'An allowance\'s name must be text, such as "acme", not {name!r}.')
        check_limits(tokens, cost)
        check_number("period", period, optional=True)
        self._name, self._tokens, self._cost = name, tokens, cost
        self._period = period = None if period is None else float(min(period, LONGEST))
        key = Keys(prefix)(name, f"allowance:{period or 'once'}")
        self._account = open_account(url_or_client, key, period)
        self._limits_cost = cost is not None
        self._order = f"redis:{key}"

    async def remaining(self) -> Remaining:
        """Read `.tokens`, `.cost` and `.renews_in` from Redis."""
        return self._left(await self._account.read())

    # Equal objects are one allowance: nested, they are charged once, and their calls may share a request.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RedisAllowance) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._order)

    def __repr__(self) -> str:
        limits = f"tokens={self._tokens}, cost={self._cost}, period={self._period}"
        return f"RedisAllowance({self._name!r}, {limits})"

    async def _reserve(self, claim: Claim, on_wait: Callable[[], None] | None) -> tuple[Claim, object] | None:
        account, ticket = self._account, secrets.token_hex(12)
        try:
            held = await self._hold(ticket, claim) if account.queue.empty else None
            if held is None:
                if on_wait is None:
                    return None
                on_wait()
                held = await self._wait(ticket, claim)
        except StoreError as error:
            account.settle_later(ticket, 0, 0.0)  # only the reply may have been lost
            raise StoreError(f"{error} The request was not sent, as it could not be counted.") from None
        except asyncio.CancelledError:
            with contextlib.suppress(TimeoutError), Timeout(_RELEASE):
                await account.settle(ticket, 0, 0.0)
            raise
        return held, (ticket, spawn(keep_renewing(lambda: account.renew(ticket, held))))

    async def _wait(self, ticket: str, claim: Claim) -> Claim:
        account, since, poll = self._account, time.monotonic(), _FIRST_POLL
        async with account.queue.turn():
            account.raise_failure_since(since)
            try:
                while True:
                    settled = account.settled = asyncio.get_running_loop().create_future()
                    if held := await self._hold(ticket, claim):
                        return held
                    await asyncio.wait([settled], timeout=poll)
                    poll = min(poll * 2, _SLOWEST_POLL)
            finally:
                account.settled = None

    async def _hold(self, ticket: str, claim: Claim) -> Claim | None:
        """Reserve as much of `claim` as is unspent, or give `None` if others have reserved it."""
        asked = claim
        while not (counts := await self._account.reserve(ticket, asked, self._tokens, self._cost)).reserved:
            left = self._left(counts)
            try:
                fitted = fit(claim, left.tokens, left.cost)
            except AllowanceExceededError as error:
                if left.renews_in is None:
                    raise
                raise AllowanceExceededError(f"{error} It renews in {left.renews_in:.1f} s.") from None
            if fitted == asked:
                return None
            asked = fitted
        return asked

    async def _settle(self, receipt: object, tokens: int, cost: float) -> None:
        ticket, renewal = cast(tuple[str, asyncio.Task[None]], receipt)
        renewal.cancel()
        await self._account.settle(ticket, tokens, cost)

    def _left(self, counts: Counts) -> Remaining:
        return Remaining(
            None if self._tokens is None else self._tokens - counts.spent_tokens,
            None if self._cost is None else self._cost - counts.spent_cost,
            counts.renews_in or None,
        )
