"""Rate limits that several processes count together."""

from collections.abc import Callable

from tramai.redis.scripts import PRELUDE, Scripts
from tramai.resilience.health import Tell
from tramai.resilience.rate_limiter import MINUTE, RateLimiter

_POLL = 0.25  # seconds; another process may find that it used less than it expected

# KEYS[1] has each ticket's tokens and their `total`, and KEYS[2] each ticket's time.
_SCRIPT = (
    PRELUDE
    + """
local operation, ticket, tokens = ARGV[1], ARGV[2], tonumber(ARGV[3])
local function forget(ticket)
    if redis.call('ZREM', KEYS[2], ticket) == 1 then
        set('total', get('total') - get(ticket))
        redis.call('HDEL', KEYS[1], ticket)
    end
end
local counted = redis.call('ZSCORE', KEYS[2], ticket)
if operation == 'correct_rate' then
    if not tokens then forget(ticket)
    elseif counted then set('total', get('total') - get(ticket) + tokens, ticket, tokens) end
    return {}
end
if counted then return {0} end

local most_requests, most_tokens, minute = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
for _, old in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now - minute)) do forget(old) end
local requests = redis.call('ZCARD', KEYS[2])
local total = requests > 0 and get('total') or 0
-- A request above the whole limit goes alone, since it would otherwise never go.
if (most_requests and requests >= most_requests)
    or (most_tokens and total > 0 and total + tokens > most_tokens) then
    local oldest = redis.call('ZRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2]
    return {exact(math.max(oldest + minute - now, 0.001))}
end
set('total', total + tokens, ticket, tokens)
redis.call('ZADD', KEYS[2], now, ticket)
expire(KEYS[1], minute)
expire(KEYS[2], minute)
return {0}
"""
)


class SharedRateLimiter(RateLimiter):
    """Counts each request here too, so that in an outage this process still keeps to the limits."""

    def __init__(
        self, scripts: Scripts, key: str, requests: int | None, tokens: int | None, clock: Callable[[], float]
    ) -> None:
        super().__init__(requests, tokens, clock)
        self._scripts, self._keys = scripts, (key, f"{key}:times")
        self._full_until = 0.0  # as Redis last said, counting the other processes too

    def expected_wait(self, tokens: int, *, is_next: bool) -> float:
        return max(super().expected_wait(tokens, is_next=is_next), self._full_until - self._clock())

    async def correct(self, ticket: str, tokens: int | None, tell: Tell) -> None:
        if ticket in self._recent and (tokens is None or self._tokens):
            self._recount(ticket, tokens)
            used = "" if tokens is None else tokens
            await self._scripts.share(tell, _SCRIPT, self._keys, "correct_rate", ticket, used)
        await super().correct(ticket, tokens, tell)

    async def _enter(self, ticket: str, tokens: int, tell: Tell) -> float:
        if wait := await super()._enter(ticket, tokens, tell):
            return wait
        limits = self._requests or "", self._tokens or "", MINUTE
        reply = await self._scripts.share(tell, _SCRIPT, self._keys, "count_rate", ticket, tokens, *limits)
        if reply is not None and (wait := float(reply[0])):
            self._recount(ticket, None)
        self._full_until = self._clock() + wait
        return min(wait, _POLL)
