"""Submitting, answering, watching and listing runs on Temporal, and the checkpoints of a step."""

import asyncio
from typing import Protocol

import pytest

from tramai import TramaiEngine, ai_service, call_options, operation
from tramai.flow import END, START, Flow, RunError
from tramai.testing import FakeProvider


def asking(name="ask"):
    flow = Flow(name, input=int)
    flow.route(START, each=range, to=flow.pause("ask", output=int), join=END)
    return flow


async def test_a_submitted_run_is_watched_and_answered_all_at_once(queue):
    flow, runner = asking(), queue.runner
    assert await runner.submit(flow, 12, run_id="r") == await runner.submit(flow, 12, run_id="r") == "r"
    assert await runner.get(flow, "r") is None
    with pytest.raises(RunError, match="not valid"):
        await runner.submit(flow, "many")
    await queue.serve(flow)
    events = [event async for event in runner.watch("r")]
    assert [(each.run_id, each.sequence) for each in events] == [("r", n + 1) for n in range(len(events))]
    assert events[-1].kind == "run.paused"
    ids = [request.id for request in (await runner.get(flow, "r")).requests]
    answers = [runner.answer(flow, "r", id, n) for n, id in enumerate(ids)]
    outcomes = await asyncio.gather(*answers, runner.answer(flow, "r", ids[0], 99), return_exceptions=True)
    [refusal] = filter(None, outcomes)
    assert "answered already" in str(refusal)
    assert (await runner.resume(flow, "r")).output == [0 if outcomes[-1] else 99, *range(1, 12)]
    rest = [event async for event in runner.watch("r", after=len(events))]
    assert events + rest == (await runner.journal("r")).events


async def test_runs_are_listed_by_namespace_status_and_flow(queue):
    flow, other = asking(), asking("other")
    runner = await queue.serve(flow, other)
    await runner.run(flow, 1, run_id="a" * 300, metadata={"user": 7})
    await runner.run(other, 0, run_id="b")
    with call_options(namespace="acme"):
        await runner.run(flow, 1, run_id="c")

    async def ids(**filters):
        return [run.run_id[:2] for run in await runner.list_runs(**filters)]

    async with asyncio.timeout(30):
        while await ids(status="completed") != ["b"]:  # noqa: ASYNC110 (the server's list lags)
            await asyncio.sleep(0.2)
    assert (await ids(), await ids(limit=1), await ids(before="b"), await ids(flow="other")) == (
        ["b", "aa"],
        ["b"],
        ["aa"],
        ["b"],
    )
    [paused] = await runner.list_runs(status="paused")
    assert (paused.flow, paused.metadata, paused.interrupted) == ("ask", {"user": 7}, False)


@ai_service(model="m")
class Agent(Protocol):
    @operation("Go.")
    async def act(self) -> str: ...


async def test_a_runs_metadata_reaches_its_calls_after_a_resume(serve):
    flow, seen = Flow("f"), []

    class Observer:
        def on_call_started(self, context):
            seen.append(dict(context.metadata))

    @flow.stage
    async def act(_, agent: Agent) -> str:
        return await agent.act()

    flow.route(START, to=flow.pause("wait"))
    flow.route("wait", to=act)
    runner = await serve(flow, engine=TramaiEngine(FakeProvider(["ok"]), observers=[Observer()]))
    await runner.run(flow, 1, run_id="r", metadata={"user": 7})
    await runner.resume(flow, "r", answers={"wait#1": 1})
    assert seen == [{"user": 7}]
