"""A response cache in Redis."""

from tramai.core.checks import check_number
from tramai.redis.scripts import PRELUDE, OptionalStore
from tramai.storage.redis import LONGEST

_GET = PRELUDE + "return {redis.call('HGET', KEYS[1], 'value') or nil}"
_PUT = f"""{PRELUDE}
set('value', ARGV[1])
if ARGV[2] then expire(KEYS[1], ARGV[2]) else redis.call('PERSIST', KEYS[1]) end
return {{}}
"""


class RedisResponseCache(OptionalStore):
    """Answers that every process with the same Redis and `prefix` can reuse.

    `url_or_client` is a URL or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster.
    """

    _purpose = "response cache"

    async def get(self, key: str) -> bytes | None:
        """What was put under `key`, or `None` if nothing was or it has expired."""
        found = await self._scripts.run_if_up(_GET, [self._keys(key, "cache")])
        return found[0] if found else None

    async def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep `value` under `key` for `ttl` seconds. With `None` it never expires."""
        check_number("ttl", ttl, zero=True, optional=True)
        expiry = () if ttl is None else (min(ttl, LONGEST),)
        await self._scripts.run_if_up(_PUT, [self._keys(key, "cache")], value, *expiry)
