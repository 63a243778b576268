"""Chat memory in Redis: a list of turns for each conversation."""

from collections.abc import Sequence

from tramai.concurrency.bounded_threads import off_the_loop
from tramai.core.messages import Message
from tramai.storage.redis import Argument
from tramai_memory import turns
from tramai_memory.redis_store import ExpiringStore, once, place
from tramai_memory.window import Window, flat

_FIRST_READ = 64  # turns

# Redis never rolls a script back, so the checks come first. A refusal returns the turn that caused it.
_WRITE = once("""
local newest = redis.call('LINDEX', KEYS[1], -1)
local version = newest and tonumber(string.match(newest, '^{%s*"version":%s*(%d+)'))
local ours, turn, ttl = tonumber(ARGV[1]), ARGV[2], ARGV[3]
if turn then
    if newest and (version ~= ours or string.sub(newest, -2) ~= ']}') then return newest end
    redis.call('RPUSH', KEYS[1], turn)
    expire(ttl)
else
    if version and version > ours then return newest end
    redis.call('UNLINK', KEYS[1])
end
""")


class RedisChatMemory(ExpiringStore):
    """Keeps every turn and loads a window. Any number of machines may share it. Needs the `redis` extra.

    Example:
        engine = TramaiEngine(provider, memory=RedisChatMemory("redis://cache:6379/0", ttl=86_400))

    Args:
        url_or_client: A URL, or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster. A
            client stays yours to close.
        prefix: What each of its keys starts with.
        ttl: Seconds after its last turn at which a conversation expires. By default it never does.
        max_messages: How many of the newest messages the model is shown, in whole turns.
        max_tokens: A further limit on that window, by estimate.

    Raises:
        ConfigurationError: An argument is not valid, or the extra is not installed.
    """

    _kind, _contents, _purpose = "memory", "turns", "chat memory"

    def __init__(
        self,
        url_or_client: object,
        *,
        prefix: str = "tramai",
        ttl: float | None = None,
        max_messages: int = 20,
        max_tokens: int | None = None,
    ) -> None:
        self._window = Window(max_messages, max_tokens)
        super().__init__(url_or_client, prefix=prefix, ttl=ttl)

    async def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            StoreError: Redis failed, or a stored turn is damaged or from a newer release.
        """
        key = self._key(id)
        count = min(self._window.max_messages // 2 + 1, _FIRST_READ)  # most turns have two messages
        while True:  # each read starts from the end, so that the window comes from one moment
            stored = await self._server.command("LRANGE", key, -count, -1)
            window = self._window.select(turns.decode(turn, place(key)) for turn in reversed(stored))
            if len(window) < count:
                return flat(window)
            count *= 4

    async def history(self, id: str) -> list[Message]:
        """The whole conversation, oldest first.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            StoreError: Redis failed, or a stored turn is damaged or from a newer release.
        """
        key = self._key(id)
        stored = await self._server.command("LRANGE", key, 0, -1)
        return await off_the_loop(flat, (turns.decode(turn, place(key)) for turn in stored))

    async def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn, whole and once.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
            messages: The prompt, any tool calls with their results, and the answer.

        Raises:
            StoreError: Redis failed, or a stored turn is damaged or from a newer release.
        """
        if messages:
            await self._write(id, turns.encode(messages), self._expiry)

    async def clear(self, id: str) -> None:
        """Delete the conversation.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            StoreError: Redis failed, or a stored turn is from a newer release.
        """
        await self._write(id)

    async def _write(self, id: str, *turn_and_expiry: Argument) -> None:
        key = self._key(id)
        refused = await self._apply(_WRITE, id, turns.VERSION, *turn_and_expiry)
        if isinstance(refused, bytes):
            turns.decode(refused, place(key))
            raise turns.damaged(place(key), "other software rewrote it")
