"""The `tramai` command. Most tests call it in this process; those of signals and streams start it."""

import asyncio
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.programs import ROOT, run
from tests.support.redis import redis_server  # noqa: F401
from tests.support.server import Server
from tramai.cli.arguments import parse
from tramai.cli.commands import execute
from tramai.flow import Flow, FlowRunner, SqliteRunStore

ORDER = '{"count": 2, "due": "2030-01-02"}'
PROGRAM = [sys.executable, "-W", "error", "-m", "tramai.cli"]
ASKING = {
    "name": "asking",
    "stages": {"ask": {"pause": True, "output": {"type": "integer"}}, "count": "count"},
    "routes": [{"from": "START", "to": "ask"}, {"from": "ask", "to": "count"}],
}
PROMPT = {"name": "p", "stages": {"say": {"prompt": "Hello."}}, "routes": [{"from": "START", "to": "say"}]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests" / "support" / "cli_flows.py", tmp_path / "jobs.py")
    (tmp_path / "asking.json").write_text(json.dumps(ASKING))
    (tmp_path / "prompt.json").write_text(json.dumps(PROMPT))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("jobs", None)


@pytest.fixture
def tramai(capfd):
    def call(line, *words):
        try:
            code, text = execute(parse([*shlex.split(line), *words]))
        except SystemExit as exit:
            code, text = exit.code, ""
        data = json.loads(text) if text.startswith(("{", "[")) else None
        printed, errors = capfd.readouterr()
        return SimpleNamespace(code=code, text=text, data=data, printed=printed, errors=errors)

    return call


def advice(errors):
    return errors.partition("To go on: tramai ")[2].splitlines()[0]


@contextlib.contextmanager
def waiting(flow):
    """A process whose run, r, waits for the file `go`."""
    command = [*PROGRAM, "run", flow, "go", "--run-id", "r"]
    # A suite that was started in the background ignores SIGINT, and its children would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, inherited)
    with process:
        try:
            assert "waiting\n" in process.stderr
            yield process
        finally:
            process.kill()


def test_the_installed_command_keeps_stdout_for_the_result():
    done = run(Path(sys.executable).with_name("tramai"), "run", "jobs:orders", "-", input=ORDER)
    assert (done.returncode, json.loads(done.stdout)["output"]) == (0, {"count": 4, "due": "2030-01-02"})
    for text in ("on import", "by a stage", "by a library", "Doubling \\x1b[2J", "[double#1] completed"):
        assert text in done.stderr


def test_a_stage_that_exits_does_not_pass_for_success():
    done = run(*PROGRAM, "run", "jobs:leaving", "null")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert json.loads(done.stdout)["failure"]["error_type"] == "SystemExit"


def test_a_reader_that_leaves_early_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run([*PROGRAM, "list"], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("jobs:text 42", "42"),
        ("jobs:anything 42", 42),
        ("jobs:anything --text 42", "42"),
        ("jobs:text ''", ""),
        ("jobs:text --run-id r -- --help", "--help"),
        ("jobs:anything --file in.txt", ["é", 1]),
        ("jobs:text --file in.txt", '["é",\n1]'),
    ],
)
def test_the_flows_type_decides_between_text_and_json(tramai, line, output):
    Path("in.txt").write_bytes('["é",\r\n1]\r\n'.encode("utf-8-sig"))
    assert tramai(f"run {line}").data["output"] == output


def test_runs_are_listed_shown_replayed_and_deleted_within_their_namespace(tramai):
    for id in "ab":
        tramai(f"run jobs:text hello-{id} --run-id {id} --namespace n")
    assert [each["run_id"] for each in tramai("list --namespace n").data] == ["b", "a"]
    assert len(tramai("list --namespace n --limit 1").data) == 1
    assert (tramai("list").data, tramai("show a").code, tramai("delete a").code) == ([], 2, 2)
    shown = tramai("show a --namespace n").data
    assert (shown["status"], shown["input"], shown["outputs"]) == (
        "completed",
        "hello-a",
        {"same#1": "hello-a"},
    )
    page = tramai("replay a --namespace n").text
    assert page.lower().startswith("<!doctype html") and "hello-a" in page
    assert tramai("cancel a --namespace n").code == 2
    assert tramai("delete a --namespace n").code == 0
    assert [each["run_id"] for each in tramai("list --namespace n").data] == ["b"]


def test_a_failed_run_goes_on_by_the_command_that_it_suggests(tramai):
    failed = tramai("run jobs:reader later.txt --text --runs 'my runs.db' --namespace n --run-id=-r")
    assert (failed.code, failed.data["failure"]["error_type"]) == (1, "FileNotFoundError")
    Path("later.txt").write_text("here")
    resumed = tramai(advice(failed.errors))
    assert (resumed.code, resumed.data["output"]) == (0, "here")


def test_requests_are_answered_one_by_one(tramai):
    paused = tramai("run jobs:votes plan --run-id r")
    first, second = (request["id"] for request in paused.data["requests"])
    assert (paused.code, paused.data["requests"][0]["value"]) == (3, "plan")
    assert "--flow MODULE:NAME" in tramai("answer r true").errors
    assert "other names" in tramai("answer r true --flow jobs:text").errors
    assert f"--request: {first}, {second}" in tramai("answer r true --flow jobs:votes").errors
    assert "answer is not valid" in tramai("answer r [] --flow jobs:votes --request", first).errors
    assert tramai("resume r --flow jobs:votes").data == paused.data
    assert tramai(advice(paused.errors).replace("VALUE", "true")).code == 3
    assert tramai("answer r --flow jobs:votes", ORDER).data["output"] == [True, json.loads(ORDER)]
    assert "no open request" in tramai("answer r true --flow jobs:votes").errors


def test_the_printed_answer_does_not_answer_the_next_pause(tramai):
    stages = {"manager": {"pause": True}, "finance": {"pause": True}}
    routes = [{"from": "START", "to": "manager"}, {"from": "manager", "to": "finance"}]
    Path("spend.json").write_text(json.dumps({"name": "spend", "stages": stages, "routes": routes}))
    command = advice(tramai("run spend.json 9000 --run-id r").errors).replace("VALUE", "true")
    assert [tramai(command).code for _ in range(2)] == [3, 2]
    assert [request["stage"] for request in tramai("show r").data["requests"]] == ["finance"]


def test_a_json_flow_goes_on_without_its_file_and_keeps_its_session(tramai):
    paused = tramai("run asking.json null --stages jobs:STAGES --session-id u")
    Path("asking.json").unlink()
    assert tramai(advice(paused.errors).replace("VALUE", "7")).data["output"] == 1
    assert tramai("run jobs:counter null --session-id u").data["output"] == 2
    assert tramai("run jobs:counter null --session-id u --sessions other.db").data["output"] == 1


def test_sessions_may_be_in_redis_whose_url_is_never_shown(tramai, redis_server, tmp_path):  # noqa: F811
    options = f"--session-id {tmp_path.name} --sessions {redis_server.url}"
    assert [tramai(f"run jobs:counter null {options} --runs {n}.db").data["output"] for n in "ab"] == [1, 2]
    assert advice(tramai(f"run jobs:votes x {options}").errors).endswith("--sessions=REDIS_URL")


def test_the_model_or_the_users_engine_answers_prompts(tramai, monkeypatch):
    with Server(["From the server."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        done = tramai("run prompt.json {} --model openai:m").data
    assert (done["output"], done["usage"]["output_tokens"]) == ("From the server.", 5)
    assert tramai("run prompt.json {} --engine jobs:engine").data["output"] == "From my engine."


def test_only_a_recorded_run_creates_the_runs_file(tramai):
    assert tramai("list").data == []
    assert "count" in tramai("graph asking.json --stages jobs:STAGES").text
    assert "flowchart" in tramai("graph jobs:votes").text
    assert tramai("run jobs:text hi --recording off").data["output"] == "hi"
    assert "cannot go on" in tramai("run jobs:votes hi --recording off").errors
    assert not list(Path().glob("*.db*"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("walk", "invalid choice"),
        ("list --limit 0", "limit"),
        *[(f"{command} r", "no runs file") for command in ("show", "resume", "cancel", "delete", "replay")],
        ("run jobs:text", "Give the input once"),
        ("run jobs:text a --file b", "Give the input once"),
        ("run jobs:text --file missing.txt", "No such file"),
        ("run jobs:text --file .", "directory"),
        ("run jobs:text --file latin.txt", "UTF-8"),
        ("run jobs:text \udcff", "not valid"),
        ("run jobs:text a --run-id ''", "run_id"),
        ("run jobs:text a --session-id ''", "session_id"),
        ("run jobs:text a --model a:b --engine jobs:engine", "not both"),
        ("run jobs:text a --engine jobs:text", "must be a TramaiEngine"),
        ("run jobs:text a --stages jobs:STAGES", "for flows in JSON"),
        ("run jobs:text a --sessions s.db", "--session-id"),
        ("run jobs:anything hello", "--text"),
        ("run jobs:anything NaN", "not JSON"),
        (f"run jobs:anything {'[' * 5000}", "not JSON"),
        ("run jobs:orders {}", "count: Field required"),
        ("run jobs:order {}", "Did you mean 'orders'"),
        ("run jobs.py:orders {}", "MODULE:NAME"),
        ("run jobs {}", "MODULE:NAME"),
        ("run absent:flow {}", "current folder"),
        ("run broken:flow {}", "ZeroDivisionError: division by zero (broken.py, line 2)"),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_a_mistake_is_one_line_and_leaves_no_file(tramai, line, cause):
    Path("broken.py").write_text("\n1 / 0")
    Path("latin.txt").write_bytes(b"caf\xe9")
    done = tramai(line)
    (said,) = done.errors.splitlines()
    assert (done.code, done.text, list(Path().glob("*.db*"))) == (2, "", [])
    assert cause in said


def test_a_file_that_is_no_store_is_left_alone(tramai):
    before = Path("jobs.py").read_bytes()
    assert (tramai("list --runs jobs.py").code, Path("jobs.py").read_bytes()) == (6, before)


def test_the_manual_has_every_command_and_option(tramai):
    manual = (ROOT / "docs" / "command.md").read_text(encoding="utf-8")
    for command in ("run", "answer", "resume", "list", "show", "cancel", "delete", "replay", "graph"):
        words = tramai(f"{command} --help").printed.split()
        options = {word.strip(",;") for word in words if word.startswith("--")}
        assert options and [each for each in (f"tramai {command}", *options) if each not in manual] == []


def test_ctrl_c_leaves_a_run_that_goes_on_after_its_last_step(tramai):
    with waiting("jobs:slow") as process:
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, output, errors.splitlines()[:-1]) == (130, "", ["[wait#1] stopped"])
    Path("go").touch()
    assert tramai(advice(errors)).data["output"] == "done"


def test_a_stage_that_must_not_run_twice_needs_force(tramai):
    with waiting("jobs:unsafe") as process:
        process.send_signal(signal.SIGINT)
        process.communicate()
    Path("go").touch()
    refused = tramai("resume r --flow jobs:unsafe")
    assert (refused.code, refused.data["failure"]["code"]) == (1, "outcome_unknown")
    assert tramai(advice(refused.errors)).data["output"] == "done"


def test_a_live_run_is_busy_and_can_be_cancelled_from_outside(tramai):
    with waiting("jobs:slow") as process:
        assert tramai("show r").data["status"] == "running"
        assert tramai("resume r --flow jobs:slow").code == 5
        assert tramai("cancel r --reason withdrawn").code == 0
        output, _ = process.communicate()
    assert (process.returncode, json.loads(output)["reason"]) == (4, "withdrawn")


def test_a_settings_file_gives_the_engine_and_the_advice_keeps_it(tramai):
    pytest.importorskip("yaml")
    Path("flow.yaml").write_text(
        "name: y\nstages: {ask: {pause: true}, say: {prompt: Hello.}}\n"
        "routes: [{from: START, to: ask}, {from: ask, to: say}]"
    )
    Path("desks.py").write_text("from tests.support.services import Desk")
    with Server("Hi.") as server:
        Path("t.toml").write_text(
            f'[providers.vllm]\nbase_url = "{server.url}"\n[defaults]\nmodel = "vllm:a"'
        )
        paused = tramai("run flow.yaml 1 --config t.toml")
        assert tramai(advice(paused.errors).replace("VALUE", "2")).data["output"] == "Hi."
        assert tramai("run prompt.json 1 --config t.toml --model vllm:b").code == 0
        assert tramai("call desks:Desk.say text=Hi --config t.toml").code == 0
    assert [each.json["model"] for each in server.requests] == ["a", "b", "a"]
    for options, said in [
        ("--config none.toml", "cannot be read"),
        ("--config t.toml --engine a:b", "not both"),
    ]:
        refused = tramai(f"run prompt.json 1 {options}")
        assert (refused.code, said in refused.errors) == (2, True)


def test_schema_prints_the_schema_of_definitions(tramai):
    assert tramai("schema").data["required"] == ["name", "stages", "routes"]


def test_show_leaves_out_a_request_that_has_a_stored_answer(tramai):
    tramai("run asking.json 1 --run-id r --runs runs.db --stages jobs:STAGES")
    flow = Flow.from_spec(ASKING, stages=sys.modules["jobs"].STAGES)
    with SqliteRunStore("runs.db") as runs:
        asyncio.run(FlowRunner(runs=runs).answer(flow, "r", "ask#1", 2))
    assert tramai("show r --runs runs.db").data["requests"] == []
