import json
import os
import re
import sys

from tests.support.programs import ROOT, run
from tests.support.server import Server, chat
from tests.support.tuning import local_embedding_model


def model(request):
    if "tools" not in request.json:
        return chat(json.dumps({"value": "billing"}))
    if request.json["messages"][-1]["role"] == "tool":
        return chat(request.json["messages"][-1]["content"])
    return chat(calls=[("1", "refund", '{"order": 1042, "amount": 80}')])


def test_the_readme_runs_as_one_program():
    local_embedding_model()
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    program = "".join(re.findall(r"^```py\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL))
    with Server(model) as server:
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test", "OLLAMA_HOST": server.url}
        done = run(sys.executable, "-c", program, env=os.environ | env, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    team, refund, score, comparison, coverage = done.stdout.splitlines()
    assert (team, refund) == ("billing", "Refunded 80.")
    assert score.startswith("25.0%")
    assert comparison.startswith("unclear")
    assert float(coverage.partition("%")[0]) > 0
