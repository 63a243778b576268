"""Workers that die, stop or change under a run."""

import asyncio
import itertools
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import pytest
from temporalio.client import Client

from tests.support.flows import chain, failure_of, hang
from tests.support.programs import ROOT, running
from tramai import TramaiEngine, ai_service, operation
from tramai.flow import END, START, Flow, RunError, StageContext
from tramai.flow.temporal import activities, backend, reader, temporal_worker
from tramai.testing import FakeProvider, tool_call


def logging_flows(log, stalls):
    """A loop in a sub-flow in a fork, and a stage that must not run twice."""

    async def work(value, context: StageContext):
        with open(log, "a") as file:  # noqa: ASYNC230
            print(context.run_id, context.step_id, file=file)
        if stalls and (context.run_id == "pay" or (value == "slow" and context.visit == 2)):
            await hang(None)
        return value if context.visit < 3 else f"{value} {len(context.session['large'])}"

    loop, flow = chain(work, name="loop"), Flow("fork")
    loop.route("work", when=lambda _, context: context.visit < 3, to="work")
    loop.route("work", to=END)
    flow.route(START, to=flow.include(loop), each=lambda names: names, join=END)
    return flow, chain(work, name="pay", stage={"rerun": False})


async def serve_until_killed(address, task_queue, log):
    client = await Client.connect(address)
    await temporal_worker(client, flows=logging_flows(log, stalls=True), task_queue=task_queue).run()


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_a_killed_workers_runs_are_taken_over_and_no_committed_step_runs_again(queue, tmp_path):
    log, runner = tmp_path / "log", queue.runner
    log.touch()
    flow, pay = logging_flows(log, stalls=False)
    stuck, names, session = "fork START#1/1/loop#1/work#2", ["quick", "slow"], {"large": "x" * 5000}

    def started():
        return Counter(log.read_text().splitlines())

    async def is_stuck():
        return {stuck, "pay work#1"} <= set(started()) and len((await runner.journal("fork")).outputs) >= 4

    source = f"import asyncio, runpy, sys; sys.path.insert(0, {str(ROOT)!r})\n"
    source += f"asyncio.run(runpy.run_path({str(Path(__file__))!r})['serve_until_killed'](*sys.argv[1:]))"
    with running([sys.executable, "-c", source, queue.address, queue.name, log], ready=lambda: True):
        caller = asyncio.create_task(runner.run(flow, names, run_id="fork", session=session))
        paying = asyncio.create_task(runner.run(pay, "paid", run_id="pay"))
        await until(is_stuck)
    caller.cancel()  # a run needs its first caller no more than its first worker
    await queue.serve(flow, pay)
    assert (await runner.run(flow, names, run_id="fork")).output == ["quick 5000", "slow 5000"]
    assert failure_of(await paying) == failure_of(await runner.resume(pay, "pay"))
    assert failure_of(await paying) == ("outcome_unknown", "work#1")
    assert (len(started()), [step for step, count in started().items() if count > 1]) == (7, [stuck])
    assert (await runner.resume(pay, "pay", force=True)).output == "paid"


async def test_a_step_that_keeps_losing_its_worker_fails_and_can_be_resumed(queue, monkeypatch):
    monkeypatch.setattr(backend, "ATTEMPTS", 2)
    starts = asyncio.Queue()

    async def stalls(value):
        starts.put_nowait(value)
        return await hang(value) if not result.done() else "at last"

    flow = Flow("fork")
    flow.route(START, to=[flow.stage(stalls)], join=END)
    result = asyncio.create_task(queue.runner.run(flow, 1, run_id="r"))
    for _ in range(2):
        async with queue.worker(flow):
            await starts.get()
    await queue.serve(flow)
    assert (failure_of(await result), starts.empty()) == (("stage_error", "START#1/0/stalls#1"), True)
    assert (await queue.runner.resume(flow, "r")).output == ["at last"]


async def test_a_worker_that_has_lost_its_checkpoint_stage_records_nothing_and_starts_no_tool(
    queue, monkeypatch
):
    beat, beats, paid = activities._beat, itertools.count(), []
    is_taken_over, has_stopped, requests = asyncio.Event(), asyncio.Event(), itertools.count()
    monkeypatch.setattr(backend, "_HEARTBEAT_TIMEOUT", timedelta(seconds=1.5))
    monkeypatch.setattr(activities, "_beat", lambda: beat() if next(beats) else hang(None))

    async def model(request):
        if (number := next(requests)) == 0:
            await is_taken_over.wait()
        elif number == 1:  # the step's second worker, which lets the first go on before it does
            is_taken_over.set()
            await has_stopped.wait()
        return tool_call("pay", by=number) if number < 2 else "Paid."

    async def pay(by: int) -> str:
        paid.append(by)
        return "Done."

    @ai_service(tools=[pay])
    class Agent(Protocol):
        @operation("Pay.")
        async def act(self) -> str: ...

    async def work(_: object, agent: Agent) -> str:
        try:
            return await agent.act()
        finally:
            has_stopped.set()

    flow = chain(work, stage={"checkpoint": True})
    runner = await queue.serve(flow, engine=TramaiEngine(FakeProvider(model)))
    assert ((await runner.run(flow, None)).output, paid) == ("Paid.", [1])


async def test_a_run_that_no_worker_can_replay_says_so_and_is_kept(queue, monkeypatch):
    def define(name, goes_left=True, version="1"):
        flow = Flow(name, version=version)
        flow.route(START, when=lambda _: goes_left, to=flow.pause("left"))
        flow.route(START, to=flow.pause("right"))
        return flow

    def answer(flow, text):
        return queue.runner.resume(flow, flow.name, answers={"left#1": text})

    async def refused(flow, words):
        with pytest.raises(RunError, match=f"is kept.*{words}"):
            await answer(flow, "lost")

    flows = renewed, rerouted = define("renewed"), define("rerouted")
    async with queue.worker(*flows):
        for flow in flows:
            await queue.runner.run(flow, 1, run_id=flow.name)
    async with queue.worker(define("renewed", version="2"), define("rerouted", goes_left=False)):
        await asyncio.gather(refused(renewed, "other names, routes"), refused(rerouted, "Nondeterminism"))
    monkeypatch.setattr(reader, "_PATIENCE", 60)  # Temporal backs off before it tries again
    await queue.serve(*flows, define("renewed", version="2"))
    assert [(await answer(flow, "done")).output for flow in flows] == ["done", "done"]
