import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import Server, error

EXAMPLE = Path(__file__).parents[2] / "examples" / "production.py"


def test_the_production_example_falls_back_and_redacts():
    with (
        Server(error(529)) as anthropic,
        Server(['{"value": "billing"}', "Sorry, pat@example.com."]) as openai,
    ):
        env = {"ANTHROPIC_BASE_URL": anthropic.url, "OPENAI_BASE_URL": openai.url}
        env |= {"ANTHROPIC_API_KEY": "test", "OPENAI_API_KEY": "test"}
        output = subprocess.check_output([sys.executable, EXAMPLE], env=os.environ | env, text=True)
    assert output == "billing\nSorry, [email]."
    assert len(anthropic.requests) == 8
    assert not any(b"pat@" in request.body for request in anthropic.requests + openai.requests)
    assert len(EXAMPLE.read_text().splitlines()) < 40
