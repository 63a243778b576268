"""A turn is paused, its process is killed, and another process goes on with it."""

import json
import signal
import sys

from tests.support.agents import KINDS, done
from tests.support.programs import ROOT, run
from tests.support.server import Server, answer
from tests.tools.test_vendors import THINKING, anthropic_calls
from tramai_memory import SqliteChatMemory


def model(request):
    turn = len(request.json["messages"])
    if turn == 5:
        return answer(request, "Done.")
    name, arguments = ("find", {"order": 7}) if turn == 1 else ("refund", {"order": 7, "amount": 80.5})
    return anthropic_calls([(f"toolu_{turn}", name, json.dumps(arguments))], request.json.get("stream"))


def test_each_kind_of_method_goes_on_in_a_new_process(tmp_path):
    with Server(model) as server:
        first, second = (
            run(sys.executable, "-m", "tests.support.agents", step, tmp_path, server.url, cwd=ROOT)
            for step in ("pause", "resume")
        )
    assert (first.returncode, second.stdout.split()) == (-signal.SIGKILL, ["Done."] * 3), second.stderr
    steps = ("find 7", "refund 7 80.5 Lovelace")
    assert done(tmp_path) == {f"{kind} {step}": 1 for kind in KINDS for step in steps}
    assert [len(each.json["messages"]) for each in server.requests] == [1, 3] * 3 + [5] * 3
    for request in server.requests[6:]:
        assert [each["content"][:2] for each in request.json["messages"][1::2]] == [THINKING] * 2
    states = "".join((tmp_path / kind).read_text() for kind in KINDS)
    assert "Lovelace" not in states and "key-1234" not in states
    with SqliteChatMemory(tmp_path / "chat.db") as memory:
        for kind in KINDS:
            assert [each.role for each in memory.load(kind)] == [
                "user",
                *["assistant", "tool"] * 2,
                "assistant",
            ]
