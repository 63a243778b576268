"""Registering a definition in place of another, while runs are under way."""

import asyncio
import gc
import weakref

import pytest

from tests.support.specs import FUNCTIONS, one_stage
from tramai import TramaiEngine
from tramai.flow import Flow, FlowRunner, RunError
from tramai.flow.catalog import MAX_REPLACED
from tramai.testing import FakeProvider


def edition(number, first=None, stages=FUNCTIONS, **more):
    spec = one_stage(first or {"pause": True}, **more)
    spec["stages"]["say"] = {"prompt": f"edition {number}"}
    spec["routes"].append({"from": "a", "to": "say", "send": None})
    return Flow.from_spec(spec, stages=stages)


@pytest.fixture
def runner():
    return FlowRunner(TramaiEngine(FakeProvider(lambda request: request.messages[-1].content)))


@pytest.mark.parametrize("times", [1, MAX_REPLACED + 2])
@pytest.mark.parametrize("new_version", [False, True])
async def test_a_paused_run_keeps_its_definition(runner, times, new_version):
    runner.register(edition(0))
    [request] = (await runner.run("f", 0, run_id="old")).requests
    for number in range(1, times + 1):
        runner.register(edition(number, version=f"v{number}" if new_version else "1"))
    await runner.run("f", 0, run_id="new")
    assert (await runner.resume("f", "old", answers={request.id: 1})).output == "edition 0"
    assert (await runner.resume("f", "new", answers={request.id: 1})).output == f"edition {times}"


async def test_a_running_run_keeps_its_definition(runner):
    began, go = asyncio.Event(), asyncio.Event()

    async def wait(value):
        began.set()
        await go.wait()

    runner.register(edition(0, "wait", {"wait": wait}))
    running = asyncio.create_task(runner.run("f", 0))
    await began.wait()
    runner.register(edition(1, "echo"))
    assert (await runner.run("f", 0)).output == "edition 1"
    go.set()
    assert (await running).output == "edition 0"


async def test_a_forgotten_definition_whose_function_is_gone_says_so(runner):
    old = edition(0, "invert")
    runner.register(old)
    await runner.run("f", 0, run_id="r")
    for number in range(MAX_REPLACED + 1):
        runner.register(edition(number, stages={}))
    with pytest.raises(RunError, match="Pass the old Flow"):
        await runner.resume("f", "r")
    assert (await runner.resume(old, "r")).failure.error_type == "ZeroDivisionError"


async def test_replaced_flows_and_their_services_are_freed(runner):
    graphs, services = weakref.WeakSet(), weakref.WeakSet()
    for number in range(3 * MAX_REPLACED):
        flow = edition(number, "echo", version=str(number))
        runner.register(flow)
        await runner.run("f", 0)
        graphs.add(flow._graph())
        services.update(flow._graph().services())
    gc.collect()
    gc.collect()  # a service is let go only once its graph has been
    assert len(graphs) == len(services) == MAX_REPLACED + 1
