"""An agent's stage is killed after each of its checkpoints: run "N" after the N-th."""

import asyncio
import contextlib
import sys

from tests.support.agents import POINTS, done, working_flow
from tests.support.programs import ROOT
from tramai import Usage
from tramai.flow import Failed, FlowRunner, PostgresRunStore, RunBusyError, SqliteRunStore


@contextlib.asynccontextmanager
async def killed_once_all_have_stalled(folder, *arguments):
    command = "-m", "tests.support.agents", "stall", folder, *arguments
    process = await asyncio.create_subprocess_exec(sys.executable, *command, cwd=ROOT)
    try:
        yield
        async with asyncio.timeout(60):
            while not all(done(folder)[f"stalled {point}"] for point in POINTS):
                assert process.returncode is None
                await asyncio.sleep(0.05)
    finally:
        process.kill()
        await process.wait()


async def check_all_go_on(runner, flow, folder, memory):
    async def finish(id):
        while True:
            with contextlib.suppress(RunBusyError):
                result = await runner.run(flow, None, run_id=id)
                break
            await asyncio.sleep(0.1)
        if isinstance(result, Failed):
            unknown.append((result.failure.code, done(folder)[f"{id} pay"]))
            result = await runner.resume(flow, id, force=True)
        return result

    def steps(id):
        return {line.split(" ", 1)[1]: n for line, n in done(folder).items() if line.startswith(f"{id} ")}

    unknown, ids = [], [*map(str, POINTS), "unbroken"]
    results = dict(zip(ids, await asyncio.gather(*map(finish, ids)), strict=True))
    assert unknown == [("outcome_unknown", 0)]  # killed once the tool's start was journalled
    assert set(steps("unbroken").values()) == {1}
    events = (await runner.journal("unbroken")).events
    assert sum(each.kind == "step.checkpoint" for each in events) == len(POINTS)
    for id, result in results.items():
        assert (result.output, result.usage) == (["Looked. Looked. Paid.", 2], Usage(45, 5)), id
        # Two tools run side by side, and the second had no result yet when the first's was journalled.
        assert steps(id) == steps("unbroken") | ({"look call00001": 2} if id == "2" else {}), id
        assert len(memory.load(id)) == 7, id


async def test_on_sqlite_nothing_that_had_finished_is_repeated(tmp_path):
    async with killed_once_all_have_stalled(tmp_path):
        pass
    flow, engine, memory = working_flow(tmp_path)
    with memory, SqliteRunStore(tmp_path / "runs.db") as runs:
        await check_all_go_on(FlowRunner(engine, runs=runs), flow, tmp_path, memory)


async def test_on_postgres_nothing_that_had_finished_is_repeated(tmp_path, postgres_url):
    async with killed_once_all_have_stalled(tmp_path, postgres_url):
        pass
    flow, engine, memory = working_flow(tmp_path)
    with memory, PostgresRunStore(postgres_url) as runs:
        await check_all_go_on(FlowRunner(engine, runs=runs), flow, tmp_path, memory)


async def test_on_temporal_nothing_that_had_finished_is_repeated(queue, tmp_path):
    flow, engine, memory = working_flow(tmp_path)
    async with killed_once_all_have_stalled(tmp_path, queue.address, queue.name):
        callers = [asyncio.create_task(queue.runner.run(flow, None, run_id=str(n))) for n in POINTS]
    for each in callers:
        each.cancel()
    with memory:
        await check_all_go_on(await queue.serve(flow, engine=engine), flow, tmp_path, memory)
