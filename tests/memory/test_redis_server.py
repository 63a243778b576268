"""The way to Redis that every store shares."""

import asyncio
import traceback
import uuid

import pytest
from redis.crc import key_slot

from tests.support.programs import run_python
from tests.support.redis import Standalone
from tramai import ConfigurationError, StoreError
from tramai.concurrency.threads import in_thread, resolved
from tramai.storage.redis import Keys, Server

COUNT = "redis.call('SET', KEYS[2], ARGV[1]) return redis.call('INCR', KEYS[1])"


@pytest.mark.parametrize("kind", ["client", "async_client"])
@pytest.mark.parametrize("setup", ["redis_server", "redis_sentinel", "redis_cluster"])
async def test_any_client_takes_more_callers_than_its_pool_and_stays_open(request, setup, kind):
    client = getattr(request.getfixturevalue(setup), kind)(decode_responses=True)
    server, key = Server(client, purpose="test"), Keys(uuid.uuid4().hex)
    keys = [key("", "count"), key("", "value")]
    counts = await asyncio.gather(*(server.script(COUNT, keys, [b"\xff"]) for _ in range(150)))
    assert sorted(counts) == list(range(1, 151))
    assert await server.command("GET", keys[1]) == b"\xff"
    await server.aclose()
    assert await resolved(client.get(keys[0])) == "150"
    with pytest.raises(StoreError, match="closed"):
        await server.command("GET", keys[0])
    await resolved(client.aclose() if kind == "async_client" else client.close())


def test_a_url_works_across_loops_threads_and_forks_without_a_warning(redis_server):
    done = run_python(
        """
import asyncio, os, sys, threading
from tramai.storage.redis import Server
server = Server(sys.argv[1], purpose="test")
count = lambda: server.command("INCR", sys.argv[2])
asyncio.run(count())
threads = [threading.Thread(target=asyncio.run, args=[count()]) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
with asyncio.Runner() as runner:
    runner.run(count())
    if not os.fork():
        asyncio.run(count())
        os._exit(0)
    os.wait()
    print(runner.run(count()))
""",
        redis_server.url,
        uuid.uuid4().hex,
    )
    assert (done.stdout, done.stderr) == ("8\n", "")


async def test_a_url_outlasts_a_restart_and_closes_its_connections(own_redis_server):
    server, keys = Server(own_redis_server.url, purpose="test"), ["a", "b"]
    assert await server.script(COUNT, keys, [1]) == 1
    own_redis_server.restart()
    assert await server.script(COUNT, keys, [1]) == 2
    own_redis_server.stop()
    with pytest.raises(StoreError, match="test in Redis: ConnectionError"):
        await server.script(COUNT, keys, [1])
    own_redis_server.start()
    assert await server.script(COUNT, keys, [1]) == 3
    await server.aclose()
    assert own_redis_server.ask("INFO")["connected_clients"] == 1


async def test_an_asyncio_client_is_refused_on_a_second_loop(redis_server):
    async with redis_server.async_client() as client:
        server = Server(client, purpose="test")
        await server.command("PING")
        with pytest.raises(ConfigurationError, match="Pass a URL"):
            await in_thread(asyncio.run, server.command("PING"))


@pytest.mark.parametrize("lines", [["requirepass other"], ['rename-command AUTH ""']])
async def test_errors_show_no_password(lines):
    password = uuid.uuid4().hex
    with Standalone(*lines) as redis:  # without AUTH, the server quotes what it was sent
        server = Server(redis.url.replace("//", f"//:{password}@") + "?protocol=2", purpose="test")
        with pytest.raises(StoreError) as caught:
            await server.command("GET", "a")
    assert password not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url", ["", "http://:hunter2@a", "redis://u:hunter2/x@a", "redis://:hunter2@a:b", "redis://a?hunter2=1"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(ConfigurationError, match="not valid") as caught:
        Server(url, purpose="test")
    assert "hunter2" not in repr(caught.value) + repr(caught.value.__context__)


def test_what_is_no_client_is_refused():
    with pytest.raises(ConfigurationError, match="master_for"):
        Server(None, purpose="test")


def test_the_keys_of_any_name_share_a_slot():
    key, names = Keys("app"), ["", "{}", "}{", "a:b", "\0", "\ud800", "\ud801", "x" * 100_000]
    assert len({key(name, "a") for name in names}) == len(names)
    assert all(key_slot(key(name, "a").encode()) == key_slot(key(name, "b").encode()) for name in names)
    with pytest.raises(ConfigurationError, match="braces"):
        Keys("app{}")
