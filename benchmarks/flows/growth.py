"""Runs whose session, notes or state grow by 100 characters with each step. Each gives bytes or seconds."""

import asyncio
from functools import partial

from benchmarks.flows.ours import timed
from tramai.flow import END, START, Flow, Paused, StageContext


def item(number):
    return f"{number:08} " * 11


def build(kind, size, *, pause_at_end=False):
    flow = Flow(kind, max_steps=2 * size + 5)

    @flow.stage
    async def step(n: int, context: StageContext) -> int:
        if kind == "appends":
            context.session.setdefault("log", []).append(item(n))
        return n + 1

    again = flow.pause("ask", input=int, output=int) if kind == "turns" else step
    flow.route(START, to=step)
    flow.route(step, when=lambda n: n < size, to=again, remember=None if kind == "appends" else item)
    flow.route(step, to=flow.pause("last", input=int, output=int) if pause_at_end else END)
    if kind == "turns":
        flow.route(again, to=step)
    return flow


async def answer(runner, flow, paused):
    return await runner.resume(flow, "r", answers={each.id: each.value for each in paused.requests})


def run(kind, size, path):
    flow = build(kind, size)

    async def to_the_end(runner):
        result = await runner.run(flow, 0, run_id="r")
        while isinstance(result, Paused):
            result = await answer(runner, flow, result)
        return result

    seconds, result = asyncio.run(timed(path, to_the_end))
    assert result.output == size
    return seconds


def disk(kind, size, path):
    """What the run adds to an empty store."""
    asyncio.run(timed(path, lambda runner: runner.list_runs()))
    empty = path.stat().st_size
    run(kind, size, path)
    return path.stat().st_size - empty


def resume(kind, size, path):
    flow = build(kind, size, pause_at_end=True)
    _, paused = asyncio.run(timed(path, lambda runner: runner.run(flow, 0, run_id="r")))
    seconds, result = asyncio.run(timed(path, lambda runner: answer(runner, flow, paused)))
    assert result.output == size
    return seconds


WORKLOADS = [
    ("disk, session appends", partial(disk, "appends"), 200, "disk"),
    ("disk, notes", partial(disk, "notes"), 200, "disk"),
    ("disk, turns of a pause loop", partial(disk, "turns"), 30, "disk"),
    ("run, session appends", partial(run, "appends"), 200, "time"),
    ("run, notes", partial(run, "notes"), 200, "time"),
    ("resume, session appends", partial(resume, "appends"), 200, "time"),
    ("resume, notes", partial(resume, "notes"), 200, "time"),
]
