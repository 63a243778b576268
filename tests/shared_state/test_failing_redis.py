"""Stores on a Redis that is full, demoted, silent or restricted."""

import asyncio
import contextlib
import re
import socket
from pathlib import Path

import pytest

from tests.support.redis import Standalone
from tests.support.services import Desk
from tramai import DeadlineExceededError, Message, StoreError, TramaiEngine, with_options
from tramai.redis import RedisAllowance, RedisResponseCache
from tramai.testing import FakeProvider
from tramai_memory import RedisChatMemory, RedisSessionStore

TURN = [Message("user", "Hi"), Message("assistant", "Hello")]


@pytest.fixture
def server(request):
    return request.getfixturevalue("own_redis_server")


async def test_a_full_redis_still_gives_its_hits(server):
    async with contextlib.aclosing(RedisResponseCache(server.url)) as cache:
        await cache.put("a", b"1", None)
        server.ask("CONFIG", "SET", "maxmemory", "1")
        for _ in range(3):
            with pytest.raises(StoreError, match="maxmemory"):
                await cache.put("b", b"2", None)
            assert await cache.get("a") == b"1"


@pytest.mark.parametrize("first", ["append", "load", "script that reads"])
async def test_no_turn_is_lost_when_an_address_moves_to_a_new_primary(server, first):
    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        links.append(asyncio.current_task())
        back, onward = await asyncio.open_connection("127.0.0.1", primary.port)
        await asyncio.gather(copy(reader, onward), copy(back, writer), return_exceptions=True)

    primary, links = server, []
    with Standalone() as new:
        async with await asyncio.start_server(forward, "127.0.0.1", 0) as address:
            url = f"redis://127.0.0.1:{address.sockets[0].getsockname()[1]}"
            async with (
                contextlib.aclosing(RedisChatMemory(url)) as memory,
                contextlib.aclosing(RedisSessionStore(url)) as sessions,
            ):
                await asyncio.gather(*(memory.append(str(n), TURN) for n in range(8)), sessions.load("s"))
                server.ask("REPLICAOF", "127.0.0.1", new.port)
                primary = new
                if first != "append":  # a replica that is out of step may refuse reads too
                    server.ask("CONFIG", "SET", "replica-serve-stale-data", "no")
                    assert not await (memory if first == "load" else sessions).load("c")
                await asyncio.gather(*(memory.append("c", TURN) for _ in range(4)))
                assert await memory.history("c") == TURN * 4
            await asyncio.gather(*links)  # no connection was left open


async def test_commands_that_queue_for_a_silent_redis_fail_together():
    with socket.create_server(("127.0.0.1", 0), backlog=500) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=0.2"
        async with contextlib.aclosing(RedisChatMemory(url)) as memory:
            errors = await asyncio.gather(*(memory.load(str(n)) for n in range(200)), return_exceptions=True)
    assert all(isinstance(each, StoreError) for each in errors)
    assert sum("ahead of this one" in str(each) for each in errors) == 200 - 16


async def test_a_deadline_holds_and_names_a_silent_redis_that_keeps_an_allowance(monkeypatch):
    monkeypatch.setattr("tramai.redis.scripts.Scripts._reply", lambda self, task, *_: task)  # never gives up
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=60"
        desk = TramaiEngine(FakeProvider([])).create(Desk)
        async with asyncio.timeout(20):
            with pytest.raises(DeadlineExceededError, match="waiting for Redis, for the counts of"):
                await with_options(desk, allowance=RedisAllowance(url, "a", tokens=99), deadline=0.1).ask(
                    "Hi"
                )


async def test_the_acl_in_the_manual_is_enough(server):
    manual = (Path(__file__).parents[2] / "docs/many-machines.md").read_text()
    server.ask(*re.search(r"^ACL SETUSER .*", manual, re.MULTILINE)[0].split())
    url = f"redis://tramai:password@127.0.0.1:{server.port}"
    async with (
        contextlib.aclosing(RedisChatMemory(url)) as memory,
        contextlib.aclosing(RedisResponseCache(url)) as cache,
    ):
        await memory.append("c", TURN)
        await cache.put("a", b"1", 60)
        assert (await memory.load("c"), await cache.get("a")) == (TURN, b"1")
        await memory.clear("c")
