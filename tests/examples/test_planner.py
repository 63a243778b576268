import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.planning import marks, plan
from tests.support.programs import ROOT, find_model, run
from tests.support.server import Server, error
from tramai.providers import LocalProvider

EXAMPLE = sys.executable, "-W", "default", ROOT / "examples" / "planner.py"


def run_against(server, folder):
    env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test"}
    return run(*EXAMPLE, "--model", "openai:m", env=env, cwd=folder)


def test_it_prints_the_plan_the_score_and_the_origin_as_a_plan_is_refined_and_reused(tmp_path):
    written = json.dumps(plan(notice="what when"))
    work = ["Come along.", json.dumps({"reason": "Fine.", "passed": True})]
    weak, good = json.dumps(marks(4)), json.dumps(marks(9))
    with Server([written, *work, weak, written, *work, good, *work, good]) as server:
        runs = [run_against(server, tmp_path) for _ in range(3)]
    printed = (
        "Plan:\n  notice (what, when): Do notice.\n    Check: Good notice.\n"
        "Result: Come along.\nScore: {}.0 of 10\nOrigin: {}\n"
    )
    assert [(done.stdout, done.stderr) for done in runs] == [
        (printed.format(*each), "") for each in ((4, "new"), (9, "refined"), (9, "reused"))
    ]


def test_a_failure_is_reported_without_a_traceback(tmp_path):
    with Server([error(404, "No such model.")]) as server:
        done = run_against(server, tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "No such model." in line) == (1, "", True)


@pytest.mark.timeout(330)
def test_a_real_model_plans_runs_and_scores_the_task(tmp_path):
    find_model(LocalProvider.default_model)
    done = subprocess.run(EXAMPLE, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(
        r"Plan:\n  step1 .+\nResult: .+\nScore: [\d.]+ of 10\nOrigin: new\n", done.stdout, re.S
    )
