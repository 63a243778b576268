import json
import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, run
from tests.support.server import Server, chat, error

EXAMPLE = ROOT / "examples" / "tools.py"


def run_against(server):
    env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test"}
    return run(sys.executable, EXAMPLE, "--model", "openai:m", env=env)


def test_the_model_gets_each_result_and_its_answer_is_printed():
    calls = [("a", "find_order", '{"number": 1042}'), ("b", "find_order", '{"number": 7}')]
    with Server([chat(calls=calls), "On Tuesday."]) as server:
        done = run_against(server)
    found, missing = (message["content"] for message in server.requests[1].json["messages"][-2:])
    assert (json.loads(found)["arrives"], missing) == ("Tuesday", "Error: There is no order 7.")
    assert (done.returncode, done.stdout, done.stderr.count("Called find_order")) == (0, "On Tuesday.\n", 2)


def test_a_failure_is_one_line_and_an_exit_code():
    with Server([error(404, "No such model.")]) as server:
        done = run_against(server)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "No such model." in line) == (1, "", True)


@pytest.mark.skipif(
    not os.environ.get("TRAMAI_TEST_LARGE_MODEL"),
    reason="downloads a 3.4 GB model; set TRAMAI_TEST_LARGE_MODEL=1 to run it",
)
@pytest.mark.timeout(900)
def test_a_real_model_answers_from_the_tools_result():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Called find_order" in done.stderr
    assert "Tuesday" in done.stdout
