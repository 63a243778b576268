"""Scripts on a Redis that may be down or silent, and the work that goes on beside a call."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from tramai.concurrency.forks import STATE_LOCK
from tramai.concurrency.tasks import BackgroundTasks
from tramai.core import logs
from tramai.core.errors import StoreError
from tramai.resilience.health import Tell
from tramai.storage.redis import Argument, CommandRefusedError, RedisStore, Server

LEASE = 15.0  # seconds for which a dead process keeps a reservation or a probe

_PATIENCE = 1.0  # seconds of silence until Redis counts as down
_TICK = 0.1
_WARN_EVERY = 60.0  # seconds between warnings about refused commands
_PAUSE = 0.5  # seconds from a failure to the next check

# Starts every script. KEYS[1] is a hash with the format's version, and `now` is Redis's time in seconds.
# Fractions are returned as `exact` text, since Redis cuts a Lua number to an integer.
PRELUDE = """
local version = redis.call('HGET', KEYS[1], 'version')
if version and version ~= '1' then return 'other version' end
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function exact(number) return string.format('%.17g', number) end
local function get(field) return tonumber(redis.call('HGET', KEYS[1], field)) or 0 end
local function set(...) redis.call('HSET', KEYS[1], 'version', 1, ...) end
local function expire(key, seconds)
    redis.call('PEXPIRE', key, string.format('%.0f', math.ceil(seconds * 1000)))
end
"""

_TASKS = BackgroundTasks()


class Scripts:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._replies = 0
        self._outage: str | None = None
        self._check_at = self._warn_at = 0.0

    async def run(
        self, script: str, keys: Sequence[str], *arguments: Argument, patience: float = _PATIENCE
    ) -> list[Any]:
        """The script's reply, or a `StoreError`, after which the script may still have run."""
        try:
            reply = await self._reply(spawn(self.server.script(script, keys, arguments)), keys, patience)
        except CommandRefusedError as error:  # no outage: a Redis that is full or read-only still reads
            self._replies, self._outage = self._replies + 1, None
            if (now := time.monotonic()) >= self._warn_at:
                self._warn_at = now + _WARN_EVERY
                logs.log(logs.WARNING, "tramai.redis_failed", logger="tramai.redis", error=str(error))
            raise
        except StoreError as error:
            self._check_at = time.monotonic() + _PAUSE
            if self._outage is None:
                logs.log(logs.WARNING, "tramai.redis_failed", logger="tramai.redis", error=str(error))
            self._outage = str(error)
            raise
        self._replies, self._outage = self._replies + 1, None
        if not isinstance(reply, list):
            raise self.server.error(f"another release wrote {keys[0]}. Upgrade tramai, or change the prefix")
        return reply

    async def run_if_up(self, script: str, keys: Sequence[str], *arguments: Argument) -> list[Any]:
        """As `run`, but fails at once in an outage. Now and then a caller waits a tick for a check."""
        if self._outage is not None and (check := self._check(keys)) is not None:
            await asyncio.wait([check], timeout=_TICK)
        if (outage := self._outage) is not None:
            raise StoreError(outage)
        return await self.run(script, keys, *arguments)

    async def share(
        self, tell: Tell, script: str, keys: Sequence[str], operation: str, *arguments: Argument
    ) -> list[Any] | None:
        """As `run_if_up`, with an event and `None` in place of the error."""
        try:
            return await self.run_if_up(script, keys, operation, *arguments)
        except StoreError as error:
            tell("shared_state.failed", operation=operation, error=str(error))
            return None

    def _check(self, keys: Sequence[str]) -> asyncio.Task[Any] | None:
        """Find out in the background whether Redis answers, unless that was just done."""
        with STATE_LOCK:
            if (now := time.monotonic()) < self._check_at:
                return None
            self._check_at = now + _PATIENCE + _PAUSE
        return spawn(self.run("return {}", keys))

    async def _reply(self, task: asyncio.Task[Any], keys: Sequence[str], patience: float) -> Any:
        """Counts ticks without any reply, so that a blocked loop or a long queue is not an outage."""
        ticks, silent = round(patience / _TICK), 0
        try:
            for _ in range(10 * ticks):
                replies = self._replies
                await asyncio.wait([task], timeout=_TICK)
                if task.done():
                    return task.result()
                silent = silent + 1 if replies == self._replies else 0
                if silent >= ticks:
                    break
            raise self.server.error("it does not answer")
        except asyncio.CancelledError:
            if silent:  # else calls with short deadlines would never find out, and would all fail
                self._check(keys)
            raise
        finally:
            task.cancel()


class OptionalStore(RedisStore):
    """A store that calls go on without. While Redis is down, its scripts fail at once."""

    def __init__(self, url_or_client: object, *, prefix: str = "tramai") -> None:
        super().__init__(url_or_client, prefix=prefix)
        self._scripts = Scripts(self._server)


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    return _TASKS.spawn(work, contextvars.Context())


async def keep_renewing(renew: Callable[[], Awaitable[object]]) -> None:
    """Keep a lease until cancelled. It outlasts three failed renewals."""
    while True:
        await asyncio.sleep(LEASE / 5)
        with contextlib.suppress(StoreError):
            await renew()
