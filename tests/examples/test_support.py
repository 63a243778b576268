import json
import os
import sys

from tests.support.programs import ROOT, run
from tests.support.server import Server


def test_a_customers_order_is_remembered_by_the_next_process(tmp_path):
    def replies(*arguments):
        env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test"}
        example = [sys.executable, "-W", "error", ROOT / "examples" / "support.py", "--model", "openai:m"]
        done = run(*example, *arguments, env=env, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()[1::2]

    with Server([json.dumps({"value": each}) for each in ("tracking", "refund", "refund")]) as server:
        assert replies("Where is order #1043?") == ["Order 1043 arrives on Friday."]
        assert replies("Refund it.") == ["We will send you a return label for order 1043."]
        assert "order number" in replies("Refund it.", "--customer", "another")[0]
