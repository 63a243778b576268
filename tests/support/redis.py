"""Real Redis servers: standalone, Sentinel with a replica, and a Cluster of three.

Import the fixtures into a conftest.py. They last for the session, so give each test its own key prefix.
Each has `client(**options)`, a plain client, and `async_client(**options)`; the caller closes both.
"""

import contextlib
import tempfile
import time
from pathlib import Path

import pytest
import redis
import redis.asyncio

from tests.support.programs import find_program, free_port, running

HOST = "127.0.0.1"


def wait_until(condition, timeout=30):
    end = time.monotonic() + timeout
    while not _holds(condition):
        assert time.monotonic() < end, "Redis did not reach the expected state"
        time.sleep(0.02)


def _holds(condition):
    try:
        return condition()
    except redis.RedisError:
        return False


class Standalone(contextlib.ExitStack):
    """One server, with extra lines of configuration."""

    def __init__(self, *lines, arguments=()):
        super().__init__()
        self._program, self._lines, self._arguments = find_program("redis-server"), lines, arguments
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"

    def __enter__(self):
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._process = self.enter_context(contextlib.ExitStack())
        self.start()
        return self

    def start(self, *lines):
        config = self._folder / "redis.conf"
        common = (f"bind {HOST}", f"port {self.port}", f'dir "{self._folder}"', 'save ""')
        config.write_text("\n".join([*common, *self._lines, *lines, ""]))
        command = [self._program, config, *self._arguments]
        self._process.enter_context(running(command, ready=lambda: _holds(self._answers)))

    def stop(self):
        """As by kill -9."""
        self._process.close()

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        with contextlib.suppress(redis.AuthenticationError):
            self.ask("PING")
        return True

    def ask(self, *command):
        with self.client(decode_responses=True) as client:
            return client.execute_command(*command)

    def client(self, **options):
        return redis.Redis.from_url(self.url, **options)

    def async_client(self, **options):
        return redis.asyncio.Redis.from_url(self.url, **options)


class Sentinel(contextlib.ExitStack):
    """A primary, a replica and one sentinel."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.primary = stack.enter_context(Standalone("repl-diskless-sync-delay 0"))
            self.replica = stack.enter_context(Standalone("repl-diskless-sync-delay 0"))
            self.replica.ask("REPLICAOF", HOST, self.primary.port)
            self.wait_for_replica()  # before the sentinel starts, as it looks only every ten seconds
            monitor = f"sentinel monitor main {HOST} {self.primary.port} 1"
            self.sentinel = stack.enter_context(Standalone(monitor, arguments=["--sentinel"]))
            self.push(stack.pop_all())
        return self

    def wait_for_replica(self):
        """Until it has all that was written so far."""
        offset = self.primary.ask("INFO", "replication")["master_repl_offset"]

        def caught_up():
            state = self.replica.ask("INFO", "replication")
            return state["master_link_status"] == "up" and state["slave_repl_offset"] >= offset

        wait_until(caught_up)

    def fail_over(self):
        """Kill the primary once the replica has caught up, and return when the replica has taken over."""
        self.wait_for_replica()
        self.primary.stop()
        self.primary, self.replica = self.replica, self.primary
        wait_until(lambda: self.sentinel.ask("SENTINEL", "FAILOVER", "main"))
        wait_until(self._announced)
        self.replica.start(f"replicaof {HOST} {self.primary.port}")

    def _announced(self):
        return self.sentinel.ask("INFO", "sentinel")["master0"]["address"] == f"{HOST}:{self.primary.port}"

    def client(self, **options):
        manager = redis.Sentinel([(HOST, self.sentinel.port)])
        self.callback(manager.sentinels[0].close)
        return manager.master_for("main", **options)

    def async_client(self, **options):
        manager = redis.asyncio.Sentinel([(HOST, self.sentinel.port)])

        class Client(redis.asyncio.Redis):
            async def aclose(self):
                await super().aclose()
                await manager.sentinels[0].aclose()

        return manager.master_for("main", redis_class=Client, **options)


class Cluster(contextlib.ExitStack):
    """Three primaries, each with a third of the slots."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.nodes = []
            for epoch, slots in enumerate([(0, 5460), (5461, 10922), (10923, 16383)], 1):
                bus = free_port()
                lines = ("cluster-enabled yes", f"cluster-port {bus}", f"cluster-announce-ip {HOST}")
                node = stack.enter_context(Standalone(*lines))
                node.ask("CLUSTER", "SET-CONFIG-EPOCH", epoch)
                node.ask("CLUSTER", "ADDSLOTSRANGE", *slots)
                for other in self.nodes:
                    other.ask("CLUSTER", "MEET", HOST, node.port, bus)
                self.nodes.append(node)
            wait_until(lambda: all(node.ask("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes))
            self.push(stack.pop_all())
        return self

    def client(self, **options):
        return redis.RedisCluster(HOST, self.nodes[0].port, **options)

    def async_client(self, **options):
        return redis.asyncio.RedisCluster(HOST, self.nodes[0].port, **options)


@pytest.fixture(scope="session")
def redis_server():
    with Standalone() as server:
        yield server


@pytest.fixture
def own_redis_server():
    """For one test, which may `stop()`, `start()` or `restart()` it. Its data survives that."""
    with Standalone("appendonly yes", "appendfsync always") as server:
        yield server


@pytest.fixture(scope="session")
def redis_sentinel():
    with Sentinel() as sentinel:
        yield sentinel


@pytest.fixture(scope="session")
def redis_cluster():
    with Cluster() as cluster:
        yield cluster
