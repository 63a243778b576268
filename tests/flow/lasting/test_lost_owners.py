"""A stage that kills its process is not recovered for ever."""

import subprocess
import sys

PROGRAM = """
import asyncio, os, sys
from tramai.flow import START, Flow, FlowRunner, SqliteRunStore

async def die(value):
    print("began", flush=True)
    os._exit(1)

async def main():
    flow = Flow("f")
    flow.route(START, to=flow.stage(die))
    with SqliteRunStore(sys.argv[1], lease=0.1) as runs:
        runner = FlowRunner(runs=runs)
        runner.register(flow)
        await runner.submit(flow, 1, run_id="r")
        while not (results := await runner.recover()):
            await asyncio.sleep(0.05)
        print(results[0].failure.code)

asyncio.run(main())
"""


def test_a_step_that_has_lost_its_owner_three_times_fails(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "runs.db"]
    said = [
        subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip() for _ in range(4)
    ]
    assert said == ["began", "began", "began", "stage_error"]
