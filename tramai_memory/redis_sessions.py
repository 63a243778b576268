"""Sessions in Redis: a hash for each, of keys and values as JSON, and the field `version`."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from tramai.core.errors import StoreError
from tramai.storage import sessions
from tramai.storage.redis import Argument
from tramai_memory.redis_store import ExpiringStore, once, place

_VERSION = 1

# As a script, the reply is one flat list whatever the client's protocol.
_LOAD = "return redis.call('HGETALL', KEYS[1])"
# Redis never rolls a script back, so the check comes first. A refusal returns the version that caused it.
_SAVE = once("""
local version = redis.call('HGET', KEYS[1], 'version')
if version ~= ARGV[1] and redis.call('EXISTS', KEYS[1]) == 1 then return version or '' end
redis.call('HSET', KEYS[1], 'version', ARGV[1])
for i = 3, #ARGV, 2 do
    if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
    else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
if redis.call('HLEN', KEYS[1]) == 1 then redis.call('UNLINK', KEYS[1]) else expire(ARGV[2]) end
""")
_CLEAR = once("""
local version = redis.call('HGET', KEYS[1], 'version')
if version and string.match(version, '^%d+$') and tonumber(version) > tonumber(ARGV[1]) then
    return version
end
redis.call('UNLINK', KEYS[1])
""")


class RedisSessionStore(ExpiringStore):
    """Keeps the sessions of flows. Any number of machines may share it. Needs the `redis` extra.

    Example:
        runner = FlowRunner(sessions=RedisSessionStore("redis://cache:6379/0"))

    Args:
        url_or_client: A URL, or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster. A
            client stays yours to close.
        prefix: What each of its keys starts with.
        ttl: Seconds after its last save at which a session expires. By default it never does.

    Raises:
        ConfigurationError: An argument is not valid, or the extra is not installed.
    """

    _kind, _contents, _purpose = "session", "values", "session store"

    async def load(self, id: str) -> dict[str, Any]:
        """The session, which is empty if it was never saved.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.

        Raises:
            StoreError: Redis failed, or the session is damaged or from a newer release.
        """
        key = self._key(id)
        stored = await self._server.script(_LOAD, [key])
        fields = dict(zip(stored[::2], stored[1::2], strict=True))
        if fields and (version := fields.pop(b"version", b"")) != b"%d" % _VERSION:
            raise _refusal(version, key)
        return sessions.decode(fields.items(), place(key))

    async def save(self, id: str, changed: Mapping[str, Any], removed: Sequence[str] = ()) -> None:
        """Set and remove these keys together and once, and leave the others.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.
            changed: The keys to set, with plain JSON values.
            removed: The keys to delete.

        Raises:
            ConfigurationError: A key is no `str`, or a value is not plain JSON. Nothing is saved.
            StoreError: Redis failed, or the session is damaged or from a newer release.
        """
        writes = sessions.encode(changed, removed)
        await self._write(_SAVE, id, self._expiry, *chain.from_iterable(writes.items()))

    async def clear(self, id: str) -> None:
        """Delete the session.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.

        Raises:
            StoreError: Redis failed, or the session is from a newer release.
        """
        await self._write(_CLEAR, id)

    async def _write(self, script: str, id: str, *arguments: Argument) -> None:
        refused = await self._apply(script, id, _VERSION, *arguments)
        if isinstance(refused, bytes):
            raise _refusal(refused, self._key(id))


def _refusal(version: bytes, key: str) -> StoreError:
    if not version.isdigit() or float(version) <= _VERSION:
        return sessions.damaged(place(key))
    return StoreError(
        f"A session in {place(key)} has the newer version {version.decode():.20}, and this release reads "
        f"version {_VERSION}. Upgrade tramai."
    )
