"""`tramai work` and its kin, as real processes that share a store."""

import asyncio
import json
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import worked_flows as flows
from tests.support.crashing import open_runs, steps_run
from tests.support.programs import ROOT, run_python
from tramai import call_options
from tramai.cli.arguments import parse
from tramai.cli.commands import execute
from tramai.flow import FlowRunner

MODULE = flows.__name__


@pytest.fixture
def runner(place):
    with open_runs(place) as store:
        yield FlowRunner(runs=store)


@pytest.fixture
def start_worker(place, tmp_path):
    workers = []

    def start(*words):
        command = [sys.executable, "-W", "error", "-m", "tramai.cli", "work", *words, "--runs", place]
        with open(tmp_path / "results", "a") as results:
            workers.append(subprocess.Popen(command, cwd=ROOT, stdout=results))
        return workers[-1]

    yield start
    for worker in workers:
        with worker:
            worker.kill()


@pytest.fixture
def tramai(place):
    async def call(*words):
        lines = []
        code, text = await asyncio.to_thread(execute, parse([*words, "--runs", place]), lines.append)
        return code, json.loads(text) if text else list(map(json.loads, lines))

    return call


async def until(is_so):
    while not is_so():  # noqa: ASYNC110
        await asyncio.sleep(0.05)


def completed(folder):
    results = map(json.loads, (folder / "results").read_text().splitlines())
    return sorted(each["run_id"] for each in results if each["status"] == "completed")


async def test_three_workers_fire_each_timer_once_and_carry_each_submitted_run_once(
    runner, start_worker, tmp_path
):
    ids = [f"r{n}" for n in range(30)]
    with call_options(namespace="a"):
        await asyncio.gather(*(runner.run(flows.timed, str(tmp_path), run_id=id) for id in ids[:15]))
        workers = [start_worker(f"{MODULE}:timed", "--options", f"{MODULE}:options") for _ in range(3)]
        await asyncio.gather(*(runner.submit(flows.timed, str(tmp_path), run_id=id) for id in ids[15:]))
    await until(lambda: len(completed(tmp_path)) >= len(ids))
    assert Counter(steps_run(tmp_path)) == Counter(f"{id} for a" for id in ids)
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert completed(tmp_path) == sorted(ids)


@pytest.mark.parametrize("place", ["postgres"], indirect=True)
async def test_a_killed_workers_run_is_finished_by_another(runner, start_worker, tmp_path, postgres, place):
    first = start_worker(f"{MODULE}:gated")
    await runner.submit(flows.gated, str(tmp_path), run_id="r")
    await until(lambda: "gate" in steps_run(tmp_path))
    start_worker(f"{MODULE}:gated")
    first.kill()
    first.wait()
    postgres.sql("UPDATE tramai_runs SET expires = expires - 5", place)  # so as not to wait for its lease
    (tmp_path / "go").touch()
    await until(lambda: completed(tmp_path) == ["r"])
    assert steps_run(tmp_path) == ["before", "gate", "gate"]


TWENTY_ANSWER = """
import asyncio, os, sys
from tests.support.crashing import open_runs
from tests.support.worked_flows import poll
from tramai.flow import FlowRunner

start, go = os.pipe()
for number, request in enumerate(sys.argv[2:]):
    if os.fork() == 0:
        os.close(go)
        runner = FlowRunner(runs=open_runs(sys.argv[1]))
        os.read(start, 1)
        asyncio.run(runner.answer(poll, "r", request, number))
        os._exit(0)
os.close(go)
sys.exit(any([os.wait()[1] for _ in sys.argv[2:]]))
"""


async def test_twenty_processes_answer_one_run_at_once(runner, place):
    requests = (await runner.run(flows.poll, 20, run_id="r")).requests
    done = run_python(TWENTY_ANSWER, place, *(each.id for each in requests), cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert (await runner.resume(flows.poll, "r")).output == list(range(20))


async def test_an_answer_to_a_busy_run_is_stored(runner, tramai, tmp_path):
    events = asyncio.Queue()
    task = asyncio.create_task(runner.run(flows.busy, str(tmp_path), run_id="r", on_event=events.put))
    while (await events.get()).kind != "step.paused":
        pass
    assert await tramai("answer", "r", "7", "--flow", f"{MODULE}:busy") == (5, [])
    watching = asyncio.create_task(tramai("watch", "r", "--after", "1"))
    (tmp_path / "go").touch()
    assert (await task).output == [str(tmp_path), 7]
    code, lines = await watching
    assert (code, lines[0]["sequence"], lines[-1]["kind"]) == (0, 2, "run.completed")


async def test_a_deploy_is_checked_and_a_failed_stage_is_given_its_output(tramai):
    assert (await tramai("check", f"{MODULE}:mended"))[0] == 2
    assert (await tramai("run", f"{MODULE}:broken", "1", "--run-id", "r"))[0] == 1
    for flow, expected in [("broken", (0, "same")), ("mended", (0, "migrates")), ("gutted", (1, "stuck"))]:
        code, [run] = await tramai("check", f"{MODULE}:{flow}")
        assert (code, run["verdict"]) == expected
    resume = ["resume", "r", "--flow", f"{MODULE}:mended", "--output"]
    for wrong in (["divide#1=4"], ["divide#1=four", "--migrate"], ["divide=4", "--migrate"]):
        assert (await tramai(*resume, *wrong))[0] == 2
    assert [run["run_id"] for run in (await tramai("list", "--status", "failed"))[1]] == ["r"]
    assert (await tramai(*resume, "divide#1=4", "--migrate"))[1]["output"] == 8
    assert await tramai("list", "--status", "failed") == (0, [])
    assert await tramai("prune", "--older-than", "0") == (0, {"deleted": 1})


async def test_advice_leaves_out_a_url(postgres_url, capfd):
    await asyncio.to_thread(execute, parse(["run", f"{MODULE}:broken", "1", "--runs", postgres_url]))
    assert capfd.readouterr().err.endswith("--runs=POSTGRES_URL\n")
