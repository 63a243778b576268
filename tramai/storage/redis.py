"""Commands and Lua scripts on a Redis URL or on the user's own client."""

import asyncio
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.forks import STATE_LOCK
from tramai.concurrency.per_loop import PerLoop
from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.extras import require
from tramai.core.masking import masked

Argument = str | bytes | int | float

LONGEST = 10**12  # seconds; Redis refuses a much longer expiry

_IN_FLIGHT = 16  # for each loop; redis-py's pools raise when they are full, where callers should wait
_TIMEOUT = 5.0  # seconds, unless the URL gives its own
_ONE_LOOP = "An asyncio Redis client works on one event loop only. Pass a URL or a plain client."


class Keys:
    """Builds `prefix:{digest of name}:part`. One name's keys share a Cluster slot, and any text is a name."""

    def __init__(self, prefix: str) -> None:
        if not isinstance(prefix, str) or not prefix.isprintable() or "{" in prefix or "}" in prefix:
            raise ConfigurationError(
                f'prefix must be printable text without braces, such as "myapp", not {prefix!r}.'
            )
        self._prefix = prefix

    def __call__(self, name: str, part: str) -> str:
        """`part` is the store's own text. It starts with the store's kind, as stores may share a prefix."""
        digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
        return f"{self._prefix}:{{{digest}}}:{part}"


class CommandRefusedError(StoreError):
    """Redis answered with an error, as it does to a write when it is full. Other commands may work."""


@dataclass(slots=True)
class _Lane:
    client: Any
    slots: asyncio.Semaphore
    timeout: object = None  # a new object for each command that timed out, and None again after a reply


class Server:
    """A URL, or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster.

    Replies hold bytes, whatever the client's `decode_responses`. A client may send a command again after
    it lost the reply, so every write must be safe to repeat. `purpose` names the store: "chat memory".
    """

    def __init__(self, url_or_client: object, *, purpose: str) -> None:
        require("redis", f"The {purpose} in Redis", "redis")
        import redis
        import redis.asyncio

        self._purpose = purpose
        self._url = url_or_client if isinstance(url_or_client, str) else None
        self._client: Any = url_or_client if self._url is None else _checked(self._url)
        is_async = isinstance(self._client, redis.asyncio.Redis | redis.asyncio.RedisCluster)
        if not is_async and not isinstance(self._client, redis.Redis | redis.RedisCluster):
            raise ConfigurationError(
                f"The {purpose} needs a Redis URL or a redis-py client, not {type(url_or_client).__name__}. "
                "For Sentinel, pass sentinel.master_for(name)."
            )
        self._one_loop = is_async and self._url is None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lanes: PerLoop[_Lane] | None = PerLoop(None if self._url is None else _disconnect)

    async def command(self, *arguments: Argument) -> Any:
        """Run one command, such as `("GET", key)`."""
        return await self._run(arguments)

    async def script(self, source: str, keys: Sequence[str], arguments: Sequence[Argument] = ()) -> Any:
        """Run a Lua script. `keys` has every key that it touches, all made from one name."""
        rest = (len(keys), *keys, *arguments)
        return await self._run(("EVALSHA", _sha(source), *rest), if_no_script=("EVAL", source, *rest))

    def close(self) -> None:
        """Have each loop close the connections made from a URL. A user's client stays open."""
        self._lanes = None

    async def aclose(self) -> None:
        """As `close`, and wait for those of the running loop."""
        lanes, self._lanes = self._lanes, None
        if lanes is not None:
            await lanes.aclose()

    def error(self, cause: object, kind: type[StoreError] = StoreError) -> StoreError:
        text = masked(str(cause).rstrip(". "), _passwords(self._client))
        return kind(f"Cannot use the {self._purpose} in Redis: {text}.")

    async def _run(self, command: Sequence[Argument], if_no_script: Sequence[Argument] = ()) -> Any:
        from redis.exceptions import RedisClusterException, RedisError, ResponseError, TimeoutError

        lane, kind = self._lane(), StoreError
        earlier_timeout = lane.timeout
        try:
            async with lane.slots:
                if self._lanes is None:  # else this would open a connection that nothing closes
                    raise self.error("it was closed while this command waited")
                if lane.timeout not in (None, earlier_timeout):  # else each in the queue waits in its turn
                    raise self.error("it does not answer. The command ahead of this one timed out")
                reply = await self._send(lane, command, if_no_script)
                lane.timeout = None
                return reply
        except (RedisError, RedisClusterException, OSError) as error:
            if isinstance(error, TimeoutError):
                lane.timeout = object()
            kind = CommandRefusedError if isinstance(error, ResponseError) else StoreError
            cause = f"{type(error).__name__}: {error}"
        except RuntimeError as error:
            if not self._one_loop:
                raise
            cause = f"{error}. {_ONE_LOOP}"
        raise self.error(cause, kind)  # not chained, as a server may echo the password

    async def _send(
        self,
        lane: _Lane,
        command: Sequence[Argument],
        if_no_script: Sequence[Argument],
        *,
        again: bool = True,
    ) -> Any:
        from redis.exceptions import NoScriptError, ResponseError

        client = lane.client
        send = functools.partial(call_store, client.execute_command, NEVER_DECODE=True)
        try:
            try:
                return await send(*command)
            except NoScriptError:
                return await send(*(if_no_script or command))
        except ResponseError as error:
            if not (_is_from_a_replica(error) and again and self._url is not None):
                raise
            # After a failover, open connections still lead to the old primary, and new ones to the new.
            if lane.client is client:
                lane.client = _connect(self._url)
        finally:
            if lane.client is not client:
                await client.connection_pool.disconnect(inuse_connections=False)
        return await self._send(lane, command, if_no_script, again=False)

    def _lane(self) -> _Lane:
        if (lanes := self._lanes) is None:
            raise self.error("it was closed. Open it again, or close it later")
        if self._one_loop:
            with STATE_LOCK:
                if self._loop is None or self._loop.is_closed():
                    self._loop = asyncio.get_running_loop()
                elif self._loop is not asyncio.get_running_loop():
                    raise ConfigurationError(f"The {self._purpose} is in use on another loop. {_ONE_LOOP}")
        return lanes.get(self._new_lane)

    def _new_lane(self) -> _Lane:
        client = self._client if self._url is None else _connect(self._url)
        room = getattr(getattr(client, "connection_pool", None), "max_connections", _IN_FLIGHT)
        return _Lane(client, asyncio.Semaphore(min(room, _IN_FLIGHT)))


class RedisStore:
    """The base of every store in Redis: something kept under a prefix, with connections of its own."""

    _purpose: str  # names the store in errors

    def __init__(self, url_or_client: object, *, prefix: str) -> None:
        self._keys = Keys(prefix)
        self._server = Server(url_or_client, purpose=self._purpose)

    def close(self) -> None:
        """Close the connections made from a URL. A client that was passed in stays open."""
        self._server.close()

    async def aclose(self) -> None:
        """As `close`, and wait for the connections of the running loop."""
        await self._server.aclose()


def _is_from_a_replica(error: Exception) -> bool:
    """A replica refuses writes, and may refuse reads too while it is out of step with its primary."""
    from redis.exceptions import MasterDownError, ReadOnlyError

    # Before Redis 7, a script's error has the code in the middle of its text.
    is_in_text = any(code in str(error) for code in ("-READONLY", "-MASTERDOWN"))
    return isinstance(error, ReadOnlyError | MasterDownError) or is_in_text


def _connect(url: str) -> Any:
    from redis.asyncio import Redis
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff
    from redis.exceptions import ConnectionError

    # Once more, for a pooled connection that died while it was idle.
    retry = Retry(NoBackoff(), 1, (ConnectionError,))
    return Redis.from_url(url, retry=retry, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT)


async def _disconnect(lane: _Lane) -> None:
    await lane.client.aclose()


def _checked(url: str) -> Any:
    """A client that never connects. The error quotes nothing, as any part of a bad URL may be a password."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix" or "@" not in parts.path + parts.query + parts.fragment:
            client = _connect(url)
            client.connection_pool.make_connection()
            return client
    except (ValueError, TypeError):
        pass
    raise ConfigurationError(
        "The Redis URL is not valid. Write redis://[[user]:password@]host[:port][/db], rediss://... or "
        "unix://..., with only options that redis-py knows, and percent-encode the password."
    )


def _passwords(client: Any) -> list[str]:
    sentinel = getattr(getattr(client, "connection_pool", None), "sentinel_manager", None)
    settings = (client.get_connection_kwargs(), getattr(sentinel, "sentinel_kwargs", {}))
    found = (each.get("password") for each in settings)
    return [each.decode(errors="replace") if isinstance(each, bytes) else each for each in found if each]


@functools.lru_cache
def _sha(source: str) -> str:
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
