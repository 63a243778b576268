"""Real processes that share a journal, and are killed, stalled or out of disk."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys

import pytest

from tests.support.crashing import PLACES, gated_flow, open_runs, open_sessions, steps_run
from tests.support.flows import failure_of
from tests.support.programs import ROOT
from tests.support.random_flows import committed, random_flow, run_to_the_end
from tramai.core.protocols.memory import scoped
from tramai.flow import Cancelled, FlowRunner, RunBusyError
from tramai_memory import InMemorySessionStore


@pytest.fixture
def runner(place):
    with open_runs(place) as store:
        yield FlowRunner(runs=store)


@pytest.fixture
def spawn(tmp_path, place):
    processes = []

    def start(*arguments):
        command = [sys.executable, "-W", "error", "-m", "tests.support.crashing", tmp_path, place, *arguments]
        processes.append(subprocess.Popen([*map(str, command)], cwd=ROOT, stdout=subprocess.PIPE))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def at_gate(spawn, tmp_path):
    async def start(lease=5, rerun=True):
        process = spawn("gated", lease, rerun)
        while "gate#1" not in steps_run(tmp_path):
            assert process.poll() is None
            await asyncio.sleep(0.01)
        return process

    return start


def outcome(process):
    return json.loads(process.communicate(timeout=60)[0] or "null")


@pytest.mark.parametrize(
    ("seed", "place"), [(n, "sqlite" if n < 106 else "postgres") for n in range(100, 108)], indirect=["place"]
)
async def test_a_run_killed_again_and_again_ends_like_an_unbroken_one(seed, place, spawn, runner, tmp_path):
    dice, ran, memory = random.Random(seed), [], InMemorySessionStore()
    expected = await run_to_the_end(FlowRunner(sessions=memory), random_flow(seed, ran.append))
    soon = max(len(set(ran)) // 3, 2)
    kills = [(where, dice.randint(1, soon)) for where in dice.sample(PLACES[:4], 2)]
    done, exits = set(), []
    for where, count in [*kills, (PLACES[4 + seed % 2], 1), ("nowhere", 0)]:
        before = len(steps_run(tmp_path))
        result = outcome(process := spawn("random", seed, where, count))
        exits.append(process.returncode)
        assert not done & set(steps_run(tmp_path)[before:])
        if await runner.list_runs():
            done = committed((await runner.journal("r")).events)
    assert set(exits) == {-signal.SIGKILL, 0}
    assert result == [expected.output, expected.notes]
    sessions = open_sessions(place)
    assert sessions.load(scoped(None, "s")) == memory.load(scoped(None, "s"))
    sessions.close()


async def test_a_killed_stage_that_forbids_reruns_has_an_unknown_outcome(at_gate, runner, tmp_path):
    (await at_gate(lease=0.3, rerun=False)).kill()
    (tmp_path / "go").touch()
    flow = gated_flow(tmp_path, rerun=False)
    await asyncio.sleep(0.05)  # for the kill to land
    for _ in range(2):
        assert failure_of(await runner.resume(flow, "r")) == ("outcome_unknown", "gate#1")
    assert steps_run(tmp_path) == ["first#1", "gate#1"]
    assert (await runner.resume(flow, "r", force=True)).output == 500_000
    assert steps_run(tmp_path) == ["first#1", "gate#1", "gate#1", "last#1"]


async def test_of_processes_that_resume_a_killed_run_only_one_runs_it(at_gate, spawn, tmp_path):
    (await at_gate(lease=2)).kill()
    rivals = [spawn("gated", 5, True) for _ in range(3)]
    while sum(rival.poll() is None for rival in rivals) > 1:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    (tmp_path / "go").touch()
    assert sorted(outcome(rival)[0] for rival in rivals) == ["Completed", "RunBusyError", "RunBusyError"]
    assert steps_run(tmp_path) == ["first#1", "gate#1", "gate#1", "last#1"]


async def test_a_live_run_is_neither_resumed_nor_deleted_but_can_be_cancelled(at_gate, runner, tmp_path):
    process = await at_gate()
    with pytest.raises(RunBusyError):
        await runner.resume(gated_flow(tmp_path), "r")
    with pytest.raises(RunBusyError):
        await runner.delete("r")
    await runner.cancel("r", reason="withdrawn")
    assert outcome(process) == ["Cancelled", "withdrawn"]
    assert isinstance(await runner.resume(gated_flow(tmp_path), "r"), Cancelled)
    assert steps_run(tmp_path) == ["first#1", "gate#1"]


async def test_a_killed_run_can_be_cancelled(at_gate, runner, tmp_path):
    (await at_gate(lease=0.3)).kill()
    await runner.cancel("r", reason="withdrawn")
    assert (await runner.resume(gated_flow(tmp_path), "r")).reason == "withdrawn"


async def test_an_owner_that_was_frozen_past_its_lease_writes_nothing_more(at_gate, runner, tmp_path):
    process = await at_gate(lease=0.5)
    with runner._runs._reader.write():  # so that it is not frozen with the file locked
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)  # noqa: ASYNC222
    (tmp_path / "go").touch()
    assert (await runner.resume(gated_flow(tmp_path), "r")).output == 500_000
    journal = await runner.journal("r")
    process.send_signal(signal.SIGCONT)
    assert outcome(process)[0] == "RunBusyError"
    assert await runner.journal("r") == journal
    assert steps_run(tmp_path).count("last#1") == 1


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
async def test_a_file_that_cannot_grow_stops_the_run_and_it_can_be_resumed(spawn, runner, tmp_path):
    (tmp_path / "go").touch()
    error, message = outcome(spawn("gated", 1, True, 300_000))
    assert error == "StoreError"
    assert str(tmp_path / "runs.db") in message
    assert (await runner.resume(gated_flow(tmp_path), "r")).output == 500_000
    assert steps_run(tmp_path) == ["first#1", "gate#1", "gate#1", "last#1"]
