"""Four `tramai work` processes carry a backlog of submitted runs."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.flows import ours
from tramai.flow import FlowRunner

RUNS, STEPS, WORKERS = 1000, 5, 4
flow = ours.build("loop", STEPS)


def carry(url):
    with ours.open_store(url) as store, tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_carry(FlowRunner(runs=store), url, Path(folder)))


async def _carry(runner, url, folder):
    ids = await asyncio.gather(*(runner.submit(flow, 0) for _ in range(RUNS)))
    began = time.perf_counter()
    with _working(url, folder) as workers:
        while sum(len(each) for each in _results(folder)) < RUNS:
            assert all(worker.poll() is None for worker in workers), "A worker has died."
            await asyncio.sleep(0.1)
        seconds = time.perf_counter() - began
    shares = [[json.loads(line)["run_id"] for line in each] for each in _results(folder)]
    assert sorted(id for share in shares for id in share) == sorted(ids)
    for id in ids:
        assert [event.kind for event in (await runner.journal(id)).events].count("step.started") == STEPS
    return (
        f"{WORKERS} `tramai work` processes carry {RUNS:,} submitted runs of {STEPS} steps on PostgreSQL in "
        f"{seconds:.1f} s, start-up included. Each step ran once, and the least busy process took "
        f"{min(map(len, shares))} runs."
    )


def _results(folder):
    return [file.read_text().splitlines() for file in folder.iterdir()]


@contextlib.contextmanager
def _working(url, folder):
    command = [sys.executable, "-m", "tramai.cli", "work", f"{__name__}:flow", "--runs", url]
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(open(folder / str(number), "w")) for number in range(WORKERS)]
        workers = [stack.enter_context(subprocess.Popen(command, stdout=output)) for output in outputs]
        for worker in workers:
            stack.callback(worker.terminate)
        yield workers
