"""Chat memory in Redis: a list of turns for each conversation."""

import math
import secrets
from collections.abc import Sequence

from tramai.core.checks import check_number
from tramai.core.messages import Message
from tramai.core.threads import in_thread
from tramai.storage.redis import Argument, Keys, Server
from tramai_memory import turns
from tramai_memory.window import Window, flat

_FIRST_READ = 64  # turns
_LONGEST_TTL = 10**12  # seconds; Redis refuses much more

# A client sends a write again when it loses the reply, so each write leaves a receipt (KEYS[2]) for an hour.
# A clear leaves receipts alone, or a late copy of an append would bring a deleted turn back.
# Redis never rolls a script back, so the checks come first. A refusal returns the turn that caused it.
_WRITE = """
if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
local newest = redis.call('LINDEX', KEYS[1], -1)
local version = newest and tonumber(string.match(newest, '^{%s*"version":%s*(%d+)'))
local ours, turn, ttl = tonumber(ARGV[1]), ARGV[2], ARGV[3]
if turn then
    if newest and (version ~= ours or string.sub(newest, -2) ~= ']}') then return newest end
    redis.call('RPUSH', KEYS[1], turn)
    if ttl then redis.call('PEXPIRE', KEYS[1], ttl) else redis.call('PERSIST', KEYS[1]) end
else
    if version and version > ours then return newest end
    redis.call('UNLINK', KEYS[1])
end
redis.call('SET', KEYS[2], '', 'EX', 3600)
return 0
"""


class RedisChatMemory:
    """Keeps every turn and loads a window. A conversation expires `ttl` seconds after its last turn.

    `url_or_client` is a URL or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster.
    """

    def __init__(
        self,
        url_or_client: object,
        *,
        prefix: str = "tramai",
        ttl: float | None = None,
        max_messages: int = 20,
        max_tokens: int | None = None,
    ) -> None:
        check_number("ttl", ttl, optional=True)
        self._expiry = () if ttl is None else (math.ceil(min(ttl, _LONGEST_TTL) * 1000),)
        self._window = Window(max_messages, max_tokens)
        self._keys = Keys(prefix)
        self._server = Server(url_or_client, purpose="chat memory")

    async def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window."""
        key = self._key(id)
        count = min(self._window.max_messages // 2 + 1, _FIRST_READ)  # most turns have two messages
        while True:  # each read starts from the end, so that the window comes from one moment
            stored = await self._server.command("LRANGE", key, -count, -1)
            window = self._window.select(turns.decode(turn, _place(key)) for turn in reversed(stored))
            if len(window) < count:
                return flat(window)
            count *= 4

    async def history(self, id: str) -> list[Message]:
        """The whole conversation, oldest first."""
        key = self._key(id)
        stored = await self._server.command("LRANGE", key, 0, -1)
        return await in_thread(flat, (turns.decode(turn, _place(key)) for turn in stored))

    async def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn, whole and once."""
        if messages:
            await self._write(id, turns.encode(messages), *self._expiry)

    async def clear(self, id: str) -> None:
        """Delete the conversation."""
        await self._write(id)

    def close(self) -> None:
        """Close the connections made from a URL. A client that was passed in stays open."""
        self._server.close()

    async def aclose(self) -> None:
        """As `close`, and wait for the connections of the running loop."""
        await self._server.aclose()

    async def _write(self, id: str, *turn_and_expiry: Argument) -> None:
        key, receipt = self._key(id), self._keys(id, f"memory:receipt:{secrets.token_hex(16)}")
        refused = await self._server.script(_WRITE, [key, receipt], [turns.VERSION, *turn_and_expiry])
        if isinstance(refused, bytes):
            turns.decode(refused, _place(key))
            raise turns.damaged(_place(key), "other software rewrote it")

    def _key(self, id: str) -> str:
        return self._keys(id, "memory:turns")


def _place(key: str) -> str:
    return f"the Redis key {key}"
