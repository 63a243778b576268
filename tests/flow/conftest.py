"""`start(flow, ...)` gives a runner of each kind, so that one suite of behaviour checks them all."""

import pytest

from tramai import TramaiEngine
from tramai.core.sessions import InMemorySessionStore
from tramai.flow import FlowRunner
from tramai.testing import FakeProvider


@pytest.fixture(params=["in process"])
async def start(request):
    async def make(*flows, engine=None, sessions=None):
        engine, sessions = engine or TramaiEngine(FakeProvider()), sessions or InMemorySessionStore()
        return FlowRunner(engine, sessions=sessions)

    return make


@pytest.fixture
def run(start):
    async def once(flow, input, *, engine=None, sessions=None, **options):
        return await (await start(flow, engine=engine, sessions=sessions)).run(flow, input, **options)

    return once
