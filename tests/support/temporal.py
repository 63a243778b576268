"""A real Temporal dev server. Import the fixtures into a conftest.py."""

import contextlib
import os
import socket
import uuid

import pytest
from temporalio.client import Client

from tests.support.programs import find_program, free_port, run, running
from tramai.flow.temporal import TemporalRunner, temporal_worker

HOST = "127.0.0.1"


@pytest.fixture(scope="session")
def temporal_address():
    with temporal_server() as address:
        yield address


@contextlib.contextmanager
def temporal_server():
    program, port = find_program("temporal"), free_port()
    address = f"{HOST}:{port}"

    def ready():
        with socket.socket() as probe:
            is_open = probe.connect_ex((HOST, port)) == 0
        describe = ("operator", "namespace", "describe", "--namespace", "default", "--address", address)
        return is_open and run(program, *describe).returncode == 0

    command = [program, "server", "start-dev", "--headless", "--ip", HOST, "--port", port]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TEMPORAL_VERSION_CHECK_DISABLED", "1")  # it would call home
        with running(command, ready=ready):
            yield address


class Queue(contextlib.AsyncExitStack):
    """A task queue of one test's own, with its runner. Its workers stop with the test."""

    def __init__(self, address, **connection):
        super().__init__()
        self.address, self.name, self._connection = address, uuid.uuid4().hex, connection

    async def __aenter__(self):
        self.client = await Client.connect(self.address, **self._connection)
        self.runner = TemporalRunner(self.client, task_queue=self.name)
        return self

    def worker(self, *flows, engine=None, **options):
        return temporal_worker(self.client, engine, flows=flows, task_queue=self.name, **options)

    async def serve(self, *flows, **options):
        await self.enter_async_context(self.worker(*flows, **options))
        return self.runner


@pytest.fixture
async def queue(temporal_address):
    async with Queue(temporal_address) as queue:
        yield queue
