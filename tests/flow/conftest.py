"""`start(flow, ...)` gives a runner of each kind, so that one suite of behaviour checks them all."""

import contextlib
import itertools

import pytest

from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.temporal import Queue, queue, temporal_address  # noqa: F401
from tramai import TramaiEngine
from tramai.flow import FlowRunner, PostgresRunStore, SqliteRunStore
from tramai.testing import FakeProvider
from tramai_memory import InMemorySessionStore


@pytest.fixture(params=["in process", "sqlite", "postgres", "temporal"])
async def start(request, tmp_path):
    numbers = itertools.count()

    async def make(*flows, engine=None, sessions=None):
        engine, sessions = engine or TramaiEngine(FakeProvider()), sessions or InMemorySessionStore()
        if request.param == "in process":
            return FlowRunner(engine, sessions=sessions)
        if request.param == "sqlite":
            runs = stack.enter_context(SqliteRunStore(tmp_path / f"{next(numbers)}.db"))
            return FlowRunner(engine, runs=runs, sessions=sessions)
        if request.param == "postgres":
            runs = stack.enter_context(PostgresRunStore(request.getfixturevalue("postgres").new_url()))
            return FlowRunner(engine, runs=runs, sessions=sessions)
        own = await stack.enter_async_context(Queue(request.getfixturevalue("temporal_address")))
        return await own.serve(*flows, engine=engine, sessions=sessions)

    async with contextlib.AsyncExitStack() as stack:
        yield make


@pytest.fixture
def run(start):
    async def once(flow, input, *, engine=None, sessions=None, **options):
        return await (await start(flow, engine=engine, sessions=sessions)).run(flow, input, **options)

    return once


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """A file or a URL, where processes can share runs and sessions."""
    return str(tmp_path / "runs.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")
