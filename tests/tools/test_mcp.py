import asyncio
import contextlib
import gc
import json
import os
import re
import signal
import socket
import sys
import threading

import pytest

from tests.support.programs import ROOT, free_port, run_python, running
from tests.support.services import KINDS, Desk, ask_by
from tramai import (
    ConfigurationError,
    ModelResponse,
    SideEffect,
    ToolCall,
    TramaiEngine,
    TramaiError,
    with_options,
)
from tramai.testing import FakeProvider
from tramai.tools import McpTools

TOKEN = {"Authorization": "Bearer right-token"}


def obey(request):
    """A model that makes the call in the prompt, such as `s_add {"a": 1}`, and repeats the result."""
    last = request.messages[-1]
    if last.role == "tool":
        return f"error: {last.content}" if last.is_error else last.content
    name, _, arguments = last.content.partition(" ")
    return ModelResponse("", [ToolCall("id", name, arguments)], finish_reason="tool_calls")


class Rig:
    """Starts test servers, and reads their journal."""

    def __init__(self, folder):
        self.journal, self.port, self.stack = folder / "journal", free_port(), contextlib.ExitStack()
        self.command = [sys.executable, str(ROOT / "tests/support/mcp_server.py"), str(self.journal)]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.earlier_threads = set(threading.enumerate())

    def wait_until_disconnected(self):
        for thread in set(threading.enumerate()) - self.earlier_threads:
            if thread.name == "tramai-mcp":
                thread.join(20)

    def pids(self, event):
        lines = [line.split(" ", 1) for line in self.journal.read_text(encoding="utf-8").splitlines()]
        return [int(pid) for pid, name in lines if name == event]

    def living(self):
        return [pid for pid in self.pids("started") if is_alive(pid)]

    def listen(self, mode=""):
        def ready():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        return self.stack.enter_context(
            running(["env", f"MODE={mode}", *self.command, self.port], ready=ready)
        )

    def desk(self, transport="stdio", *, approve=None, **options):
        where = {"command": self.command} if transport == "stdio" else {"url": self.url, "headers": TOKEN}
        self.provider = FakeProvider(obey)
        self.engine = TramaiEngine(self.provider, tools=[McpTools("s", **where | options)], approve=approve)
        return with_options(self.stack.enter_context(self.engine).create(Desk), tools=["s.*"])


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    with rig.stack:
        yield rig


@pytest.fixture(scope="module", params=["stdio", "http"])
def shared(request, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("mcp"))
    rig.effects = {}

    def approve(context, call):
        rig.effects[call.name] = context.side_effect
        return call.name != "s.die"

    with rig.stack:
        if request.param == "http":
            rig.listen()
        rig.service = rig.desk(request.param, approve=approve)
        yield rig


@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_method_calls_a_tool(shared, kind):
    assert await ask_by(kind, shared.service, 's_add {"a": 2, "b": 3}') == "5"


def test_all_pages_are_offered_under_names_that_vendors_accept(shared):
    shared.service.say("s_pid")
    names = [spec.name for spec in shared.provider.requests[-1].tools]
    assert len(names) == 15
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    reached = [shared.service.say(name) for name in names[-5:]]
    assert reached == ["files.read", "files/read", "files_read", "naïve tool", "x" * 128]


@pytest.mark.parametrize("shared", ["http"], indirect=True)
def test_a_loopback_server_is_not_reached_through_a_proxy(shared, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    tools = McpTools("s", url=shared.url, headers=TOKEN)
    with TramaiEngine(FakeProvider(obey), tools=[tools]) as engine:
        assert with_options(engine.create(Desk), tools=["s.*"]).say("s_pid").isdigit()


def test_only_listed_tools_can_be_reached(shared):
    before = shared.pids("pid")
    assert with_options(shared.service, tools=["s.add"]).say("s_pid").startswith("error: There is no tool")
    assert shared.pids("pid") == before
    assert with_options(shared.service, tools=["s.files.read"]).say("s_files_read") == "files.read"


@pytest.mark.parametrize(("name", "reason"), [("s.ad", "Did you mean 's.add'"), ("s.broken", "#/nowhere")])
def test_a_listed_tool_that_cannot_be_had_is_an_error(shared, name, reason):
    with pytest.raises(ConfigurationError, match=reason):
        with_options(shared.service, tools=[name]).say("s_pid")


def test_invalid_arguments_are_not_sent(shared):
    before = shared.pids("add")
    assert "'b' is a required property" in shared.service.say('s_add {"a": 1}')
    assert shared.pids("add") == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fail", "error: Bad key None."),
        ("raise", "error: The tool's server answered: Not today."),
        ("data", 'Found one.\n{"city":"Köln"}'),
        ("nothing", "The tool ran, and gave no output."),
        (
            "mixed",
            "[image (image/png), not shown]\n[resource file:///a.txt]\nNotes\n[link to b: file:///b.txt]",
        ),
    ],
)
def test_each_kind_of_result_becomes_text(shared, name, text):
    assert shared.service.say(f"s_{name}") == text


def test_approval_sees_what_the_server_claims(shared):
    shared.service.say("s_pid")
    assert "refused" in shared.service.say("s_die")
    assert (shared.effects["s.die"], shared.effects["s.pid"]) == (SideEffect.READ_ONLY, SideEffect.UNKNOWN)


def test_one_server_serves_all_loops_and_threads_until_the_engine_closes(rig):
    desk = rig.desk(env={"KEY": "hunter2-secret"})

    async def many():
        with pytest.raises(TimeoutError):  # a caller who gives up does not spoil the start for the others
            await asyncio.wait_for(desk.ask("s_pid"), 0.05)
        return await asyncio.gather(*(ask_by(kind, desk, "s_pid") for kind in KINDS * 5))

    pids = {*asyncio.run(many()), asyncio.run(desk.ask("s_pid")), desk.say("s_pid")}
    assert [*map(int, pids)] == rig.pids("started") == rig.living()
    assert desk.say("s_fail") == "error: Bad key [redacted]."
    asyncio.run(rig.engine.aclose())
    assert rig.living() == []


def test_a_dead_server_fails_the_tool_call_once_and_is_started_anew(rig):
    desk = rig.desk()
    assert "may still have taken effect" in desk.say("s_die")
    assert len(rig.pids("die")) == 1  # though it claims to be idempotent
    os.kill(int(desk.say("s_pid")), signal.SIGKILL)
    rig.wait_until_disconnected()
    assert int(desk.say("s_pid")) == rig.pids("started")[2]
    rig.engine.close()
    assert rig.living() == []


def test_a_slow_tool_times_out_and_only_a_stuck_server_is_replaced(rig):
    desk = rig.desk(timeout=1)
    first = desk.say("s_pid")
    assert "timed out after 1 s" in desk.say("s_hang")
    assert desk.say("s_pid") == first
    assert "timed out after 1 s" in desk.say("s_freeze")
    assert int(desk.say("s_pid")) == rig.pids("started")[1]
    rig.engine.close()
    assert (len(rig.pids("hang")), len(rig.pids("freeze")), rig.living()) == (1, 1, [])


@pytest.mark.parametrize("mode", ["", "sessions"])
def test_an_http_server_may_hang_restart_and_die(rig, mode):
    process, desk = rig.listen(mode), rig.desk("http", timeout=1)
    assert "timed out" in desk.say("s_hang")
    assert int(desk.say("s_pid")) == process.pid
    process.kill()
    process.wait()
    process = rig.listen(mode)
    assert int(desk.say("s_pid")) == process.pid
    assert "may still have taken effect" in desk.say("s_die")
    assert (len(rig.pids("hang")), len(rig.pids("pid")), len(rig.pids("die"))) == (1, 2, 1)
    with pytest.raises(TramaiError, match=f"{rig.url}.*could not be reached"):
        desk.say("s_pid")


@pytest.mark.parametrize("shared", ["http"], indirect=True)
def test_a_refused_sign_in_names_the_address_and_no_secret(shared, rig):
    desk = rig.desk(
        "http", url=f"{shared.url}?key=query-secret", headers={"Authorization": "Bearer a-secret"}
    )
    with pytest.raises(ConfigurationError, match=f"{shared.url}.*HTTP 401") as caught:
        desk.say("s_pid")
    assert ("secret" in str(caught.value), caught.value.__context__) == (False, None)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["./no-such-server", "--key", "a-secret"], "No such file"),
        ([sys.executable, "-c", "print('a-secret')"], "Connection closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "No answer within 1 s"),
    ],
)
def test_a_server_that_does_not_start_fails_the_call(rig, monkeypatch, command, reason):
    monkeypatch.setattr("tramai.tools.mcp.server.MIN_START_TIME", 0)
    desk = rig.desk(command=command, env={"KEY": "a-secret"}, timeout=1 if "answer" in reason else 30)
    with pytest.raises(TramaiError, match=f"{re.escape(command[0])}.*{reason}") as caught:
        desk.say("s_pid")
    assert ("secret" in str(caught.value), rig.provider.requests) == (False, [])


HANDMADE = """
import json, sys

schemas = {"none": None, "list": {"type": "array"}, "odd": {"type": "object", "properties": []}}
tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
tools.append({"name": "good", "inputSchema": {"type": "object"}, "outputSchema": {"type": "string"}})
about = {"name": "handmade", "version": "1"}
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
    "tools/list": {"tools": tools},
    "tools/call": {"content": [], "structuredContent": {"done": True}},
}
print("Listening.")
for request in map(json.loads, sys.stdin):
    result = results.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def test_an_older_servers_malformed_tools_leave_the_others_usable(rig, caplog):
    desk = rig.desk(command=[sys.executable, "-c", HANDMADE])
    assert desk.say("s_good") == '{"done":true}'
    assert [spec.name for spec in rig.provider.requests[0].tools] == ["s_good"]
    assert re.findall(r"'s.(\w+)' cannot be used", caplog.text) == ["none", "list", "odd"]


def test_endless_paging_is_refused(rig, monkeypatch):
    monkeypatch.setattr("tramai.tools.mcp.client.MAX_PAGES", 20)
    with pytest.raises(TramaiError, match="does not end"):
        rig.desk(env={"MODE": "endless"}).say("s_pid")
    assert rig.living() == []


async def test_closing_the_engine_ends_a_call_in_flight_and_starts_no_server(rig):
    desk = rig.desk()
    await desk.ask("s_pid")
    call = asyncio.ensure_future(desk.ask("s_hang"))
    while not rig.pids("hang"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await rig.engine.aclose()
    await asyncio.gather(call, return_exceptions=True)
    assert (len(rig.pids("started")), rig.living()) == (1, [])


def test_a_dropped_engine_ends_its_server(rig):
    engine = TramaiEngine(FakeProvider(obey), tools=[McpTools("s", command=rig.command)])
    asyncio.run(with_options(engine.create(Desk), tools=["s.pid"]).ask("s_pid"))
    del engine
    gc.collect()
    rig.wait_until_disconnected()
    assert rig.living() == []


FORKING = """
import json, os, sys, warnings
from tests.tools.test_mcp import *

warnings.filterwarnings("ignore", "This process .* is multi-threaded")
server = McpTools("s", command=json.loads(sys.argv[1]), env={"MODE": "lingering"}, timeout=10)
desk = with_options(TramaiEngine(FakeProvider(obey), tools=[server]).create(Desk), tools=["s.*"])
print(desk.say("s_pid"), flush=True)
if os.fork():
    os.wait()
print(desk.say("s_pid"))
"""


def test_a_forked_child_has_its_own_server_and_exiting_ends_both_quietly(rig):
    done = run_python(FORKING, json.dumps(rig.command), cwd=ROOT)
    parent, child = rig.pids("started")
    assert (done.stderr, [*map(int, done.stdout.split())], rig.living()) == ("", [parent, child, parent], [])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "either command"),
        ({"command": ["a"], "url": "http://localhost"}, "not both"),
        ({"command": "python server.py"}, "list of strings"),
        ({"command": ["a"], "headers": TOKEN}, "headers= with url="),
        ({"command": ["a"], "env": {"KEY": None}}, "must be a string"),
        ({"command": ["a"], "timeout": 0}, "above 0"),
        ({"command": ["a"], "name": "a.b"}, "no dot"),
        ({"url": "localhost:80?secret"}, "HTTP address"),
        ({"url": "http://localhost", "headers": {"Key": "secret\n"}}, "line break"),
    ],
)
def test_mistakes_are_refused_at_once(options, reason):
    with pytest.raises(ConfigurationError, match=reason) as caught:
        McpTools(**{"name": "s"} | options)
    assert "secret" not in str(caught.value)


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigurationError, match=r'pip install "tramai\[mcp\]"'):
        McpTools("s", command=["a"])
