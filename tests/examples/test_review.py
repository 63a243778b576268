import os
import sys

from tests.support.programs import ROOT, run
from tests.support.server import Server


def test_a_draft_is_checked_sent_back_and_approved_across_processes(tmp_path):
    def review(*arguments):
        env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test"}
        example = [sys.executable, "-W", "error", ROOT / "examples" / "review.py", "--model", "openai:m"]
        done = run(*example, "--run-id", "r", *arguments, env=env, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()[0]

    with Server(["word " * 100, "We open.", "We open, with coffee."]) as server:
        assert review("We are open.") == "Draft: We open."
        assert review("--revise", "Mention coffee.") == "Draft: We open, with coffee."
        assert review("--approve") == "Approved: We open, with coffee."
    _, shorter, revised = (request.body for request in server.requests)
    assert b"at most 60 words" in shorter
    assert b"We are open." in revised and b"Mention coffee." in revised
