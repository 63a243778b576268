"""Blocking calls inside real Django and real gevent, each in a process of its own."""

import sys
import textwrap

import django  # noqa: F401
import gevent  # noqa: F401

from tests.support.programs import ROOT, run
from tests.support.server import Server

DJANGO = """
import django
from django.conf import settings
from django.db import connection, transaction
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()

def query():
    return connection.cursor().execute("SELECT 1").fetchone()[0]
"""
TRAMAI = """
import asyncio, os, sys
from tests.support.services import Desk
from tramai import TramaiEngine, with_options
from tramai.providers import OpenAIProvider
from tramai.testing import FakeProvider, tool_call

def new_desk():
    return TramaiEngine(OpenAIProvider(base_url=sys.argv[1]), model="m").create(Desk)
"""
GEVENT = """
import gevent.monkey
gevent.monkey.patch_all()
"""
DEPOT = """
from mcp.server import MCPServer
server = MCPServer("depot", log_level="ERROR")
server.tool(name="stock", structured_output=False)(lambda: "seven")
server.run()
"""


def output(*parts):
    with Server(lambda request: request.json["messages"][-1]["content"]) as server:
        done = run(sys.executable, "-c", "\n".join(map(textwrap.dedent, parts)), server.url, DEPOT, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_validator_sees_the_callers_django_transaction():
    body = """
        from collections.abc import Iterator
        from typing import Annotated, Protocol
        from pydantic import AfterValidator
        from tramai import ai_service, operation

        def known(name):
            return connection.cursor().execute("SELECT id FROM shops WHERE name = %s", [name]).fetchone()[0]

        @ai_service
        class Finder(Protocol):
            @operation("Name them.")
            def all(self) -> list[Annotated[str, AfterValidator(known)]]: ...

            @operation("Name them.")
            def each(self) -> Iterator[list[Annotated[str, AfterValidator(known)]]]: ...

        connection.cursor().execute("CREATE TABLE shops (id TEXT, name TEXT)")
        with TramaiEngine(FakeProvider([["Acme"], [["Acme"]]])) as engine, transaction.atomic():
            connection.cursor().execute("INSERT INTO shops VALUES ('seven', 'Acme')")
            print(*engine.create(Finder).all(), *next(engine.create(Finder).each()))
    """
    assert output(DJANGO, TRAMAI, body) == ["seven", "seven"]


def test_under_gevent_calls_on_two_engines_leave_django_asyncio_and_forks_working():
    body = """
        first, second = new_desk(), new_desk()

        def handle(n):
            desk = (first, second)[n % 2]
            return desk.say(str(n)) == "".join(desk.pieces(str(n))) == str(n) and query()

        print(sum(each.get() for each in [gevent.spawn(handle, n) for n in range(20)]))
        print(asyncio.run(first.ask("awaited")), first.say("blocking"), query(), flush=True)
        if (child := os.fork()) == 0:
            print(first.say("child"), query(), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(first.say("parent"))
    """
    assert output(GEVENT, DJANGO, TRAMAI, body) == ["20", "awaited", "blocking", "1", "child", "1", "parent"]


def test_gevent_may_be_turned_on_after_tramai_was_imported():
    body = "print(gevent.spawn(new_desk().say, 'late').get(), query())"
    quiet = "import warnings; warnings.filterwarnings('ignore', 'Monkey-patching ssl')"
    assert output(TRAMAI, quiet, GEVENT, DJANGO, body) == ["late", "1"]


def test_under_gevent_plain_tools_query_django_and_mcp_servers_work():
    body = """
        from tramai.tools import McpTools

        def count() -> int:
            "Count them."
            return query()

        def model(request):
            results = [each.content for each in request.messages if each.role == "tool"]
            return " ".join(results) or [tool_call("depot.stock"), tool_call("count")]

        depot = McpTools("depot", command=[sys.executable, "-c", sys.argv[2]])
        with TramaiEngine(FakeProvider(model), tools=[depot]) as engine:
            print(with_options(engine.create(Desk), tools=["depot.*", count]).say("Hi"), query())
    """
    assert output(GEVENT, DJANGO, TRAMAI, body) == ["seven", "1", "1"]
