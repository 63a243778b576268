"""Sessions as SQLite and Redis keep them."""

import asyncio
import contextlib
import random
import sqlite3
import uuid

import pytest

from tests.memory.test_redis import losing_a_reply
from tests.memory.turns import turn
from tramai import StoreError
from tramai.storage.redis import Keys
from tramai_memory import RedisChatMemory, RedisSessionStore, SqliteChatMemory, SqliteSessionStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


@pytest.fixture
def on_disk(path):
    with contextlib.closing(SqliteSessionStore(path)) as store:
        yield store


@pytest.fixture
def sql(path, on_disk):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield lambda statement: connection.execute(statement).fetchall()


def test_sessions_outlive_their_store_and_share_a_file_with_chats(on_disk, path, sql):
    on_disk.save("a", {"é": [1, None]})
    on_disk.close()
    with contextlib.closing(SqliteChatMemory(path)) as chats:
        chats.append("a", turn("a"))
        chats.clear("a")
    with contextlib.closing(SqliteSessionStore(path)) as again:
        assert again.load("a") == {"é": [1, None]}
    assert sql("SELECT key, value FROM tramai_sessions") == [('"é"'.encode(), b"[1,null]")]


def test_no_key_or_earlier_value_of_a_cleared_session_stays_on_disk(on_disk, path):
    def is_on_disk(id):
        return any(f"<{id}>".encode() in file.read_bytes() for file in path.parent.iterdir())

    on_disk._database._shared.connection.execute("PRAGMA synchronous = OFF")
    chance = random.Random(0)
    for _ in range(1500):
        id = str(chance.randrange(40))
        on_disk.save(id, {f"<{id}>{chance.randrange(9)}": f"<{id}>" * chance.choice([2, 20, 150, 2000])})
    for id in map(str, range(40)):
        assert is_on_disk(id)
        on_disk.clear(id)
        assert not is_on_disk(id)


def test_a_full_disk_saves_and_removes_nothing(on_disk):
    on_disk.save("a", {"n": 1, "old": 1})
    on_disk._database._shared.connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="Free some space"):
        on_disk.save("a", {"n": 2, "big": "x" * 100_000}, ["old"])
    assert on_disk.load("a") == {"n": 1, "old": 1}


@pytest.mark.parametrize("damage", ["value = '{'", "value = NULL", "key = 7", "key = '[]'", "value = x'ff'"])
def test_a_damaged_row_is_refused_and_can_be_cleared(on_disk, sql, damage):
    on_disk.save("a", {"n": 1})
    sql(f"UPDATE tramai_sessions SET {damage}")
    with pytest.raises(StoreError, match="damaged"):
        on_disk.load("a")
    on_disk.clear("a")
    assert on_disk.load("a") == {}


def test_a_newer_file_is_refused_untouched(on_disk, sql):
    on_disk.save("a", {"n": 1})
    sql("UPDATE tramai_formats SET version = 2")
    for use in (on_disk.load, on_disk.clear, lambda id: on_disk.save(id, {"n": 2})):
        with pytest.raises(StoreError, match="newer version 2"):
            use("a")
    assert sql("SELECT value FROM tramai_sessions") == [(b"1",)]


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def key(prefix):
    return Keys(prefix)("a", "session:values")


@pytest.fixture
async def store(redis_server, prefix):
    async with contextlib.aclosing(RedisSessionStore(redis_server.url, prefix=prefix)) as store:
        yield store


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [({"n": 1}, {"n": 2}, {"n": 2}), ({"n": 1}, None, {}), (None, {"n": 2}, {"n": 2})],
)
async def test_a_retried_write_does_not_undo_a_later_one(redis_server, prefix, store, first, second, left):
    def write(store, changed):
        return store.save("a", changed) if changed else store.clear("a")

    async with losing_a_reply(redis_server, prefix, lambda: write(store, second), RedisSessionStore) as other:
        await write(other, first)
    assert await store.load("a") == left


async def test_a_session_goes_on_after_a_failover(redis_sentinel, prefix):
    async with contextlib.aclosing(redis_sentinel.async_client()) as client:
        store = RedisSessionStore(client, prefix=prefix)
        await store.save("a", {"before": 1})
        await asyncio.to_thread(redis_sentinel.fail_over)
        await store.save("a", {"after": 2})
        assert await store.load("a") == {"before": 1, "after": 2}


async def test_each_save_sets_the_stores_own_ttl(redis_server, prefix, key, store):
    async with contextlib.aclosing(RedisSessionStore(redis_server.url, prefix=prefix, ttl=600)) as expiring:
        await expiring.save("a", {"n": 1})
    assert 500 < redis_server.ask("TTL", key) <= 600
    await store.save("a", {"n": 2})
    assert redis_server.ask("TTL", key) == -1


async def test_an_emptied_session_leaves_no_key_and_spares_the_chat(redis_server, prefix, key, store):
    async with contextlib.aclosing(RedisChatMemory(redis_server.url, prefix=prefix)) as chats:
        await chats.append("a", turn("a"))
        for empty in (store.clear, lambda id: store.save(id, {}, ["n"])):
            await store.save("a", {"n": [1]})
            assert redis_server.ask("HGETALL", key) == {"version": "1", '"n"': "[1]"}
            await empty("a")
            assert not redis_server.ask("EXISTS", key)
        assert await chats.load("a") == turn("a")


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("version", "2", "newer version 2"), ("version", "one", "damaged"), ("other", "1", "damaged")],
)
async def test_a_newer_or_damaged_hash_is_refused_untouched(redis_server, key, store, field, value, cause):
    redis_server.ask("HSET", key, field, value)
    for use in (store.load, lambda id: store.save(id, {"n": 1})):
        with pytest.raises(StoreError, match=cause):
            await use("a")
    assert redis_server.ask("HGETALL", key) == {field: value}
    with contextlib.nullcontext() if cause == "damaged" else pytest.raises(StoreError, match=cause):
        await store.clear("a")
    assert redis_server.ask("EXISTS", key) == (cause != "damaged")


async def test_a_full_server_saves_nothing_but_can_be_cleared(own_redis_server):
    async with contextlib.aclosing(RedisSessionStore(own_redis_server.url)) as store:
        await store.save("a", {"old": 1})
        own_redis_server.ask("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(StoreError, match="maxmemory"):
            await store.save("a", {"new": 1}, ["old"])
        assert await store.load("a") == {"old": 1}
        await store.clear("a")
        assert await store.load("a") == {}
