import asyncio
import contextlib
import uuid

import pytest
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from tests.memory.turns import DAMAGED, DAMAGED_INSIDE, NEWER, turn
from tests.support.redis import HOST
from tramai import ConfigurationError, StoreError
from tramai.concurrency.threads import resolved
from tramai.storage.redis import Keys
from tramai_memory import RedisChatMemory


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def key(prefix):
    return Keys(prefix)("a", "memory:turns")


@pytest.fixture
async def memory(redis_server, prefix):
    async with contextlib.aclosing(RedisChatMemory(redis_server.url, prefix=prefix)) as memory:
        yield memory


@contextlib.asynccontextmanager
async def losing_a_reply(server, prefix, meanwhile, store=RedisChatMemory):
    """A store whose first write is applied, and then sent again by redis-py after `meanwhile()`."""
    sent = []

    class Connection(redis.asyncio.Connection):
        async def send_command(self, *command, **options):
            self.last = ("handshake",)  # which sending starts, on a new connection
            await super().send_command(*command, **options)
            self.last = command

        async def read_response(self, *arguments, **options):
            reply = await super().read_response(*arguments, **options)
            if self.last[0].startswith("EVAL"):
                sent.append(self.last)
                if len(sent) == 1:
                    await meanwhile()
                    raise redis.ConnectionError("The reply was lost.")
            return reply

    pool = redis.asyncio.ConnectionPool(Connection, host=HOST, port=server.port, retry=Retry(NoBackoff(), 3))
    async with redis.asyncio.Redis.from_pool(pool) as client:
        yield store(client, prefix=prefix)
    assert len(sent) == 2


async def test_a_retried_append_is_stored_once(redis_server, prefix, memory):
    async with losing_a_reply(redis_server, prefix, lambda: memory.append("a", turn("b"))) as unlucky:
        await unlucky.append("a", turn("a"))
    assert await memory.history("a") == turn("a") + turn("b")


async def test_a_retried_append_does_not_undo_a_clear(redis_server, prefix, memory):
    async with losing_a_reply(redis_server, prefix, lambda: memory.clear("a")) as unlucky:
        await unlucky.append("a", turn("a"))
    assert await memory.history("a") == []


async def test_a_retried_clear_spares_a_later_turn(redis_server, prefix, memory):
    await memory.append("a", turn("a"))
    async with losing_a_reply(redis_server, prefix, lambda: memory.append("a", turn("b"))) as unlucky:
        await unlucky.clear("a")
    assert await memory.history("a") == turn("b")


@pytest.mark.parametrize("kind", ["client", "async_client"])
async def test_a_conversation_goes_on_after_a_failover(redis_sentinel, prefix, kind):
    client = getattr(redis_sentinel, kind)()
    memory = RedisChatMemory(client, prefix=prefix)
    await memory.append("a", turn("a"))
    await asyncio.to_thread(redis_sentinel.fail_over)
    await memory.append("a", turn("b"))
    assert await memory.load("a") == turn("a") + turn("b")
    await resolved(client.aclose() if kind == "async_client" else client.close())


async def test_a_failed_write_raises_and_stores_nothing(own_redis_server):
    memory = RedisChatMemory(own_redis_server.url)
    await memory.append("a", turn("a"))
    own_redis_server.ask("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(StoreError, match="maxmemory"):
        await memory.append("a", turn("b"))
    own_redis_server.stop()
    with pytest.raises(StoreError, match="ConnectionError"):
        await memory.append("a", turn("c"))
    own_redis_server.start()
    assert await memory.history("a") == turn("a")
    own_redis_server.ask("CONFIG", "SET", "maxmemory", 1)
    await memory.clear("a")  # which is how a full server gets room again
    assert await memory.history("a") == []


@pytest.mark.parametrize("window", [{}, {"max_messages": 10**9, "max_tokens": 100}])
async def test_a_load_reads_as_much_after_100_000_turns_as_after_100(redis_server, prefix, key, window):
    memory = RedisChatMemory(redis_server.url, prefix=prefix, **window)
    await memory.append("a", turn("a"))

    async def work_after(more):
        script = "local turn = redis.call('LINDEX', KEYS[1], 0) "
        script += "for _ = 1, ARGV[1] do redis.call('RPUSH', KEYS[1], turn) end"
        with redis_server.client() as client:
            client.eval(script, 1, key, more)
            client.config_resetstat()
            assert await memory.load("a") == turn("a") * 10
            stats = client.info("stats")
        return stats["total_commands_processed"], stats["total_net_output_bytes"]

    assert await work_after(99) == await work_after(99_900)
    assert redis_server.ask("LLEN", key) == 100_000


async def test_each_turn_renews_the_ttl_and_a_memory_without_one_removes_it(
    redis_server, prefix, key, memory
):
    expiring = RedisChatMemory(redis_server.url, prefix=prefix, ttl=900.5)
    await expiring.append("a", turn("a"))
    redis_server.ask("EXPIRE", key, 200)
    await expiring.append("a", turn("b"))
    assert 700 < redis_server.ask("TTL", key) <= 901
    await memory.append("a", turn("c"))
    assert redis_server.ask("TTL", key) == -1


async def test_clear_leaves_only_empty_receipts_that_expire(redis_server, prefix, memory):
    await memory.append("a", turn("a"))
    await memory.clear("a")
    left = redis_server.ask("KEYS", f"{prefix}:*")
    assert [(redis_server.ask("GET", key), redis_server.ask("TTL", key) > 0) for key in left] == [
        ("", True)
    ] * 2


@pytest.mark.parametrize("stored", [NEWER, *DAMAGED, *DAMAGED_INSIDE], ids=lambda text: text[-30:])
async def test_a_damaged_or_newer_turn_is_refused_untouched(redis_server, key, memory, stored):
    redis_server.ask("RPUSH", key, stored)
    uses = [memory.load, memory.history]
    uses += [] if stored in DAMAGED_INSIDE else [lambda id: memory.append(id, turn("b"))]
    for use in uses + [memory.clear] * (stored == NEWER):
        with pytest.raises(StoreError, match="Upgrade tramai" if stored == NEWER else "damaged"):
            await use("a")
    assert redis_server.ask("LRANGE", key, 0, -1) == [stored]
    if stored != NEWER:
        await memory.clear("a")
        assert await memory.load("a") == []


async def test_a_key_of_another_type_is_refused_untouched(redis_server, key, memory):
    redis_server.ask("SET", key, "theirs")
    for use in (memory.load, memory.clear, lambda id: memory.append(id, turn("b"))):
        with pytest.raises(StoreError, match="WRONGTYPE"):
            await use("a")
    assert redis_server.ask("GET", key) == "theirs"


@pytest.mark.parametrize("option", [{"ttl": 0}, {"prefix": "{a}"}, {"max_messages": 0}, {"max_tokens": 1.5}])
def test_a_bad_option_is_named(redis_server, option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        RedisChatMemory(redis_server.url, **option)
