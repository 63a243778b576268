"""`start(flow, ...)` gives a runner of each kind, so that one suite of behaviour checks them all."""

import contextlib

import pytest

from tests.support.temporal import Queue, queue, temporal_address  # noqa: F401
from tramai import TramaiEngine
from tramai.core.sessions import InMemorySessionStore
from tramai.flow import FlowRunner
from tramai.testing import FakeProvider


@pytest.fixture(params=["in process", "temporal"])
async def start(request):
    async def make(*flows, engine=None, sessions=None):
        engine, sessions = engine or TramaiEngine(FakeProvider()), sessions or InMemorySessionStore()
        if request.param == "in process":
            return FlowRunner(engine, sessions=sessions)
        own = await stack.enter_async_context(Queue(request.getfixturevalue("temporal_address")))
        return await own.serve(*flows, engine=engine, sessions=sessions)

    async with contextlib.AsyncExitStack() as stack:
        yield make


@pytest.fixture
def run(start):
    async def once(flow, input, *, engine=None, sessions=None, **options):
        return await (await start(flow, engine=engine, sessions=sessions)).run(flow, input, **options)

    return once
