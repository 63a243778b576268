"""A process that runs a flow on a shared store, for tests to kill, stall or starve of disk.

python -m tests.support.crashing FOLDER STORE random SEED PLACE COUNT    dies at the COUNT-th PLACE
python -m tests.support.crashing FOLDER STORE gated LEASE RERUN [BYTES]  waits in a stage for FOLDER/go
"""

import asyncio
import itertools
import json
import os
import resource
import signal
import sys
from pathlib import Path

from tests.support.flows import chain
from tests.support.random_flows import random_flow, run_to_the_end
from tramai import TramaiError
from tramai.flow import FlowRunner, PostgresRunStore, SqliteRunStore, StageContext
from tramai.flow.stores import tables, writer
from tramai_memory import PostgresSessionStore, SqliteSessionStore

PLACES = ("stage", "transaction", "commit", "event", "before save", "after save")


def open_runs(store, **options):
    return (PostgresRunStore if "://" in store else SqliteRunStore)(store, **options)


def open_sessions(store):
    return (PostgresSessionStore if "://" in store else SqliteSessionStore)(store)


def note_step(folder, step):
    with open(folder / "steps", "a") as log:
        log.write(f"{step}\n")


def steps_run(folder):
    return (folder / "steps").read_text().splitlines() if (folder / "steps").exists() else []


def gated_flow(folder, **settings):
    async def first(value, context: StageContext):
        note_step(folder, context.step_id)
        return value + 1

    async def gate(value, context: StageContext):
        note_step(folder, context.step_id)
        while not (folder / "go").exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return "x" * 500_000

    async def last(value, context: StageContext):
        note_step(folder, context.step_id)
        return len(value)

    return chain(first, gate, last, stage=settings)


async def _random(folder, store, seed, place, count):
    passes = itertools.count(1)

    def reach(here):
        if here == place and next(passes) == int(count):
            os.kill(os.getpid(), signal.SIGKILL)

    def around(function, before, after):
        def watched(*arguments, **keywords):
            reach(before)
            function(*arguments, **keywords)
            reach(after)

        return watched

    tables.append = around(tables.append, None, "transaction")
    writer.Writer._commit = around(writer.Writer._commit, None, "commit")
    sessions = open_sessions(store)
    sessions.save = around(sessions.save, "before save", "after save")
    flow = random_flow(int(seed), lambda step: (note_step(folder, step), reach("stage")))
    runner = FlowRunner(runs=open_runs(store, lease=0.3), sessions=sessions)
    result = await run_to_the_end(runner, flow, on_event=lambda event: reach("event"))
    return [result.output, result.notes]


async def _gated(folder, store, lease, rerun, most_bytes=None):
    runner = FlowRunner(runs=open_runs(store, lease=float(lease)))
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes), int(most_bytes)))
    try:
        result = await runner.run(gated_flow(folder, rerun=rerun == "True"), 1, run_id="r")
    except TramaiError as error:
        return [type(error).__name__, str(error)]
    return [type(result).__name__, getattr(result, "output", None) or getattr(result, "reason", None)]


if __name__ == "__main__":
    _, folder, store, mode, *arguments = sys.argv
    print(
        json.dumps(asyncio.run({"random": _random, "gated": _gated}[mode](Path(folder), store, *arguments)))
    )
