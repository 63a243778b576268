import pytest

from tramai import TramaiEngine
from tramai.flow import FlowRunner, SqliteRunStore
from tramai.testing import FakeProvider


@pytest.fixture(params=["sqlite", "temporal"])
async def serve(request, tmp_path):
    """`serve(flow)` gives a runner that keeps nothing in memory: its worker replays a run at every turn."""
    if request.param == "temporal":
        from tests.support.temporal import Queue

        async with Queue(request.getfixturevalue("temporal_address")) as queue:

            async def on_temporal(*flows, engine=None):
                return await queue.serve(*flows, engine=engine, max_cached_workflows=0)

            yield on_temporal
        return
    with SqliteRunStore(tmp_path / "runs.db") as runs:

        async def here(*flows, engine=None):
            return FlowRunner(engine or TramaiEngine(FakeProvider()), runs=runs)

        yield here
