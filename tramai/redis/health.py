"""A route's breaker and hold, kept in step with other processes."""

import asyncio
import math
import secrets
from collections.abc import Callable

from tramai.redis import scripts
from tramai.redis.scripts import PRELUDE, Scripts, keep_renewing, spawn
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.health import Health, Tell
from tramai.storage.redis import LONGEST, Argument

_RECENT = 0.1  # seconds

# Every operation gives its verdict and then the whole state, with times as seconds from now.
# A failure leaves a receipt (KEYS[2]), so that one sent twice counts once.
_SCRIPT = (
    PRELUDE
    + """
local operation, ticket, a, b = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local open_until, verdict = get('open_until'), false
local mine = redis.call('HGET', KEYS[1], 'prober') == ticket
if operation == 'hold' then
    set('held_until', math.max(get('held_until'), now + a),
        'capped_until', math.max(get('capped_until'), now + b))
elseif operation == 'succeed' then
    verdict = open_until > 0
    redis.call('HDEL', KEYS[1], 'failures', 'open_until', 'prober', 'probe_until')
    if now - a >= get('capped_until') then redis.call('HDEL', KEYS[1], 'held_until', 'capped_until') end
elseif operation == 'fail' then
    local receipt = redis.call('GET', KEYS[2])
    if receipt then
        verdict = receipt == '1'
    else
        set('failures', get('failures') + 1)
        if open_until > 0 then verdict = ARGV[5] == '1' else verdict = get('failures') >= a end
        if verdict then set('open_until', now + b) end
        redis.call('SET', KEYS[2], verdict and 1 or 0, 'EX', 300)
    end
elseif operation == 'take_probe' or operation == 'keep_probe' then
    local due = open_until > 0 and now >= math.max(open_until, get('probe_until'))
    verdict = mine or (due and operation == 'take_probe')
    if verdict then set('prober', ticket, 'probe_until', now + a) end
elseif operation == 'free_probe' and mine then
    redis.call('HDEL', KEYS[1], 'prober', 'probe_until')
end
if operation ~= 'refresh' then
    expire(KEYS[1], math.max(get('open_until'), get('held_until'), now) - now + 86400)
end
open_until = get('open_until')
local open_for = open_until > 0 and exact(math.max(open_until, get('probe_until')) - now) or ''
return {verdict and 1 or 0, get('failures'), open_for,
    exact(get('held_until') - now), exact(get('capped_until') - now)}
"""
)


class SharedHealth(Health):
    """Each change is made here and then in Redis, whose reply replaces what is known here."""

    shared = True

    def __init__(self, scripts: Scripts, key: str, policy: CircuitBreaker | None, clock: Callable[[], float]):
        super().__init__(policy, clock)
        self._scripts, self._key, self._policy = scripts, key, policy
        self._asked_at = -math.inf
        self._clean = True  # Redis has nothing that a success would clear
        self._unshared_hold: tuple[float, float] | None = None
        self._probe: tuple[str, asyncio.Task[None]] | None = None

    async def refresh(self, tell: Tell) -> None:
        if (hold := self._unshared_hold) is None:
            await self._ask(tell, "refresh")
            return
        shared = await self._ask(tell, "hold", "", *(min(until - self._clock(), LONGEST) for until in hold))
        if shared is not None and self._unshared_hold is hold:
            self._unshared_hold = None

    async def recheck(self, tell: Tell) -> None:
        if self._clock() - self._asked_at > _RECENT:
            await self.refresh(tell)

    async def take_probe(self, tell: Tell) -> bool:
        if not await super().take_probe(tell):
            return False
        ticket = secrets.token_hex(12)
        renewal = spawn(keep_renewing(lambda: self._ask(tell, "keep_probe", ticket, scripts.LEASE)))
        self._probe = ticket, renewal
        try:
            if await self._ask(tell, "take_probe", ticket, scripts.LEASE) is not False:
                return True
        except BaseException:
            await self.free_probe(tell)
            raise
        renewal.cancel()
        self._probe = None
        await super().free_probe(tell)
        return False

    async def free_probe(self, tell: Tell) -> None:
        probe, self._probe = self._probe, None
        try:
            if probe is not None:
                probe[1].cancel()
                await self._ask(tell, "free_probe", probe[0])
        finally:
            await super().free_probe(tell)

    async def held(self, hint: float, cap: float, tell: Tell) -> None:
        await super().held(hint, cap, tell)
        self._unshared_hold = self.hold.until, self.hold.capped_until
        await self.refresh(tell)

    async def succeeded(self, sent_at: float, tell: Tell) -> bool:
        closed = await super().succeeded(sent_at, tell)
        if not self.hold.until:
            self._unshared_hold = None
        if self._clean:
            return closed
        shared = await self._ask(tell, "succeed", "", self._clock() - sent_at)
        return closed if shared is None else shared

    async def failed(self, probe: bool, tell: Tell) -> bool:
        if (policy := self._policy) is None:
            return False
        opened = await super().failed(probe, tell)
        self._clean = False
        rule = policy.failure_threshold, min(policy.open_duration, LONGEST), int(probe)
        shared = await self._ask(tell, "fail", secrets.token_hex(12), *rule)
        return opened if shared is None else shared

    async def _ask(self, tell: Tell, operation: str, ticket: str = "", *arguments: Argument) -> bool | None:
        """Redis's verdict, or `None` if it gave none."""
        keys = self._key, f"{self._key}:receipt:{ticket}"
        reply = await self._scripts.share(tell, _SCRIPT, keys, operation, ticket, *arguments)
        now = self._asked_at = self._clock()
        if reply is None:
            return None
        verdict, failures, open_for, held_for, capped_for = reply
        hold = (now + float(held_for), now + float(capped_for)) if float(held_for) > 0 else (0.0, 0.0)
        self.hold.until, self.hold.capped_until = map(max, hold, self._unshared_hold or hold)
        if self._policy is not None:
            self.circuit.adopt(failures, now + float(open_for) if open_for else None)
        self._clean = not (failures or open_for or hold[0])
        return bool(verdict)
