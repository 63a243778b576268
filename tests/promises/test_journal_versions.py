"""A runs file of version 1 is upgraded by its first write, and version 2 stays readable.

`python -m tests.promises.test_journal_versions` wrote the sample of version 2.
"""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.promises import samples
from tramai import TramaiEngine, call_options
from tramai.flow import END, START, Flow, FlowRunner, RunError, SqliteRunStore, StageContext
from tramai.testing import FakeProvider

FORMATS = Path(__file__).with_name("formats")
LINES = [f"line {n} " * 20 for n in range(3)]


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


@pytest.fixture
def first_release(tmp_path):
    return shutil.copy(FORMATS / "0.1.0" / "runs.sqlite", tmp_path)


async def test_reading_leaves_a_file_of_version_1_as_it_is(first_release):
    before, flow = dump(first_release), samples.review()
    with SqliteRunStore(first_release) as store, call_options(namespace=samples.NAMESPACE):
        runner = FlowRunner(TramaiEngine(FakeProvider()), runs=store)
        runner.register(flow)
        [run] = await runner.list_runs(status="paused", flow=flow)
        assert (run.run_id, run.namespace, run.metadata, run.due) == ("paused", samples.NAMESPACE, {}, None)
        assert len((await runner.get(flow, "paused")).requests) == 1
        assert [event async for event in runner.watch("paused")] == (await runner.journal("paused")).events
        assert {(each.namespace[0], each.verdict) for each in await runner.compatibility(flow)} == {
            ("<", "same")
        }
        assert await runner.recover() == []
        with pytest.raises(RunError, match="not open"):
            await runner.answer(flow, "paused", "unknown#1", True)
    assert dump(first_release) == before


async def test_an_answer_upgrades_it_and_lets_that_run_be_recovered(first_release):
    with SqliteRunStore(first_release) as store:
        runner = FlowRunner(TramaiEngine(FakeProvider()), runs=store)
        runner.register(flow := samples.review())
        with call_options(namespace=samples.NAMESPACE):
            journals = [await runner.journal(run.run_id) for run in await runner.list_runs()]
            [request] = (await runner.get(flow, "paused")).requests
            await runner.answer(flow, "paused", request.id, {"ok": True})
            assert [await runner.journal(run.run_id) for run in await runner.list_runs()] == journals
        [result] = await runner.recover()
    assert (result.output, result.namespace) == ("True tram ['TRAM TRAM']", samples.NAMESPACE)
    assert """INSERT INTO "tramai_formats" VALUES('run journal',2);""" in dump(first_release)


def collecting():
    flow = Flow("collecting")

    @flow.stage
    async def add(lines, context: StageContext):
        return [*lines, LINES[context.visit - 1]]

    flow.route(START, to=add)
    flow.route(add, to=add, when=lambda lines: len(lines) < len(LINES))
    flow.route(add, to=flow.pause("ask"))
    flow.route("ask", to=END)
    return flow


async def test_version_2_has_its_grown_values_and_its_stored_answer(tmp_path):
    with SqliteRunStore(shutil.copy(FORMATS / "runs.v2.sqlite", tmp_path)) as store:
        (runner := FlowRunner(runs=store)).register(collecting())
        [result] = await runner.recover(lambda run: {"metadata": run.metadata})
        with call_options(namespace=result.namespace):
            assert (await runner.list_runs())[0].metadata == {"user": "ann"}
            outputs = (await runner.journal("r")).outputs
    assert outputs == {"add#1": LINES[:1], "add#2": LINES[:2], "add#3": LINES, "ask#1": {"$": 0}}


async def write_sample():
    with SqliteRunStore(FORMATS / "runs.v2.sqlite") as store, call_options(namespace=samples.NAMESPACE):
        runner = FlowRunner(runs=store)
        await runner.run(collecting(), [], run_id="r", metadata={"user": "ann"})
        await runner.answer(collecting(), "r", "ask#1", {"$": 0})


if __name__ == "__main__":
    asyncio.run(write_sample())
