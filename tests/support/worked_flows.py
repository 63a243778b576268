"""Flows that worker processes import. Their input is a folder, where they note what they ran."""

import asyncio
from pathlib import Path

from tests.support.crashing import note_step
from tests.support.flows import chain, same
from tramai.flow import END, START, Flow, StageContext
from tramai.service.options import CURRENT


def options(run):
    return {"metadata": {"tenant": run.namespace}}


async def fire(folder, context: StageContext):
    note_step(Path(folder), f"{context.run_id} for {CURRENT.get().metadata['tenant']}")


async def before(folder):
    note_step(Path(folder), "before")
    return folder


async def gate(folder):
    note_step(Path(folder), "gate")
    while not (Path(folder) / "go").exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return folder


async def divide(n: int) -> int:
    return n // 0


async def double(n: int) -> int:
    return n * 2


timed = Flow("timed")
timed.route(START, to=timed.sleep("wait", seconds=1))
timed.route("wait", to=timed.stage(fire))

busy = Flow("busy")
busy.route(START, to=[busy.stage(gate), busy.pause("ask", output=int)], join=END)

poll = Flow("poll")
poll.route(START, to=poll.pause("ask", output=int), each=range, join=END)

gated = chain(before, gate)
broken, mended, gutted = chain(divide), chain(divide, double), chain(same)
