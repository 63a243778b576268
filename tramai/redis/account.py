"""One allowance's counts in Redis, and this process's business with them."""

import asyncio
import functools
import math
import time
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from tramai.concurrency.fifo_lock import FifoLock
from tramai.concurrency.forks import STATE_LOCK
from tramai.concurrency.threads import wake
from tramai.core.errors import StoreError
from tramai.core.protocols.allowance import Claim
from tramai.redis import scripts as redis_scripts
from tramai.redis.scripts import PRELUDE, Scripts, spawn
from tramai.storage.redis import Argument, Server

_PATIENCE = 3.0  # seconds; longer than elsewhere, as giving up here fails a call
_RETRY = 0.5
_NO_FAILURE = (-math.inf, "")  # time, message

# KEYS: the counts, each lease's claim, each lease's end, and the ticket's receipt. The receipt makes a
# settlement count once, and stops a reservation or renewal that arrives after it.
_SCRIPT = (
    PRELUDE
    + """
local operation, ticket, tokens, cost = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local period, lease = tonumber(ARGV[5]), tonumber(ARGV[6])
local function release(ticket)
    local claim = redis.call('HGET', KEYS[2], ticket)
    redis.call('ZREM', KEYS[3], ticket)
    if claim then
        local tokens, cost = string.match(claim, '(%S+) (%S+)')
        redis.call('HDEL', KEYS[2], ticket)
        set('held_tokens', get('held_tokens') - tokens, 'held_cost', get('held_cost') - cost)
    end
end
local function fits(count, amount, limit)
    if not limit then return true end
    local slack = 2e-12 + limit * 1e-14  -- sums of floats drift
    return amount <= limit - get(count) - get('held_' .. count) + slack
end

for _, dead in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', now)) do release(dead) end
if period and get('renews_at') <= now then redis.call('HDEL', KEYS[1], 'tokens', 'cost', 'renews_at') end
local done = 0
if operation ~= 'read' and redis.call('EXISTS', KEYS[4]) == 0 then
    release(ticket)
    if redis.call('EXISTS', KEYS[2]) == 0 then set('held_tokens', 0, 'held_cost', 0) end
    if operation == 'settle' then
        set('tokens', get('tokens') + tokens, 'cost', get('cost') + cost)
        redis.call('SET', KEYS[4], '', 'EX', 3600)
    elseif fits('tokens', tokens, tonumber(ARGV[7])) and fits('cost', cost, tonumber(ARGV[8])) then
        set('held_tokens', get('held_tokens') + tokens, 'held_cost', get('held_cost') + cost)
        redis.call('HSET', KEYS[2], ticket, ARGV[3] .. ' ' .. ARGV[4])
        redis.call('ZADD', KEYS[3], now + lease, ticket)
        done = 1
    end
    if period and get('renews_at') == 0 then set('renews_at', now + period) end
    if period then
        for i = 1, 3 do expire(KEYS[i], get('renews_at') - now + 3600) end
    end
end
return {done, exact(get('tokens')), exact(get('cost')), exact(math.max(get('renews_at') - now, 0))}
"""
)


@dataclass(frozen=True, slots=True)
class Counts:
    reserved: bool
    spent_tokens: int
    spent_cost: float
    renews_in: float


class Account:
    """Shared by every `RedisAllowance` of one name in this process, so that those can come and go."""

    def __init__(self, scripts: Scripts, key: str, period: float | None) -> None:
        self._scripts, self._key, self._period = scripts, key, period
        self.queue = FifoLock()
        self.settled: asyncio.Future[None] | None = None  # what the first in line waits for
        self.last_failure = _NO_FAILURE
        self._charges: OrderedDict[str, tuple[int, float]] = OrderedDict()  # those that Redis did not take
        self._releases: OrderedDict[str, float] = OrderedDict()  # by ticket: when the lease ends anyway
        self._paying = FifoLock()
        self._retrying: asyncio.Task[None] | None = None

    async def read(self) -> Counts:
        await self._pay()
        return await self._run("read", "", 0, 0)

    async def reserve(self, ticket: str, claim: Claim, tokens: int | None, cost: float | None) -> Counts:
        """Take a lease on `claim` if it fits under these limits."""
        await self._pay()
        limits = ("" if limit is None else limit for limit in (tokens, cost))
        return await self._run("reserve", ticket, claim.tokens, claim.cost, *limits)

    async def renew(self, ticket: str, claim: Claim) -> None:
        """Also brings back a lease that ran out or that Redis lost, as its request is still running."""
        await self._run("reserve", ticket, claim.tokens, claim.cost)

    async def settle(self, ticket: str, tokens: int, cost: float) -> None:
        """Never fails: what Redis does not take now is sent later."""
        try:
            await self._scripts.run_if_up(_SCRIPT, *self._request("settle", ticket, tokens, cost))
        except BaseException as error:
            self.settle_later(ticket, tokens, cost)
            if not isinstance(error, Exception):
                raise
        if (settled := self.settled) is not None:
            wake(settled)

    def settle_later(self, ticket: str, tokens: int, cost: float) -> None:
        with STATE_LOCK:
            if tokens or cost:
                self._charges[ticket] = tokens, cost
                _owing.add(self)
            else:
                now = time.monotonic()
                while self._releases and next(iter(self._releases.values())) < now:
                    self._releases.popitem(last=False)
                self._releases[ticket] = now + redis_scripts.LEASE
            task = self._retrying
            if task is None or task.done() or not task.get_loop().is_running():
                self._retrying = spawn(self._retry())

    async def _retry(self) -> None:
        while True:
            with STATE_LOCK:
                if not self._charges and not self._releases:
                    self._retrying = None
                    return
                ticket = next(iter(self._releases), None)
            try:
                await self._pay()
                if ticket is not None:
                    if self._releases.get(ticket, 0) > time.monotonic():
                        await self._run("settle", ticket, 0, 0)
                    with STATE_LOCK:
                        self._releases.pop(ticket, None)
            except StoreError:
                await asyncio.sleep(_RETRY)

    async def _pay(self) -> None:
        """Send the charges that are owed, before anything relies on the counts."""
        if not self._charges:
            return
        since = time.monotonic()
        async with self._paying.turn():
            self.raise_failure_since(since)
            with STATE_LOCK:
                owed = list(self._charges.items())
            for ticket, charge in owed:
                await self._run("settle", ticket, *charge)
                with STATE_LOCK:
                    del self._charges[ticket]
                    if not self._charges:
                        _owing.discard(self)

    def raise_failure_since(self, since: float) -> None:
        """Those in a line share its head's failure, or each in turn would wait for a silent Redis."""
        when, message = self.last_failure
        if when > since:
            raise StoreError(message)

    async def _run(self, operation: str, ticket: str, *numbers: Argument) -> Counts:
        try:
            reply = await self._scripts.run(
                _SCRIPT, *self._request(operation, ticket, *numbers), patience=_PATIENCE
            )
        except StoreError as error:
            self.last_failure = time.monotonic(), str(error)
            raise
        self.last_failure = _NO_FAILURE
        return Counts(bool(reply[0]), int(float(reply[1])), float(reply[2]), float(reply[3]))

    def _request(self, operation: str, ticket: str, *numbers: Argument) -> tuple[Any, ...]:
        key, (tokens, cost, *limits) = self._key, numbers
        keys = key, f"{key}:claims", f"{key}:leases", f"{key}:receipt:{ticket}"
        return keys, operation, ticket, tokens, cost, self._period or "", redis_scripts.LEASE, *limits


_accounts: weakref.WeakValueDictionary[tuple[object, str], Account] = weakref.WeakValueDictionary()
_owing: set[Account] = set()  # kept until they have paid, even if their loop ends first


def open_account(url_or_client: object, key: str, period: float | None) -> Account:
    if not isinstance(url_or_client, Hashable):
        Server(url_or_client, purpose="allowance")  # raises, with what to pass instead
    scripts = _scripts_for(url_or_client)
    with STATE_LOCK:
        return _accounts.setdefault((url_or_client, key), Account(scripts, key, period))


@functools.lru_cache(maxsize=32)
def _scripts_for(url_or_client: object) -> Scripts:
    """Connections outlive the allowances that use them. They close with their loop."""
    return Scripts(Server(url_or_client, purpose="allowance"))
