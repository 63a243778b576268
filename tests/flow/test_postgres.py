"""What is particular to PostgreSQL. The suites of behaviour, crashes and memory run on it too."""

import asyncio
import contextlib
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.flows import chain, hang, same
from tests.support.postgres import PASSWORD
from tests.support.programs import run_python
from tramai import ConfigurationError, Message, StoreError
from tramai.flow import END, START, Flow, FlowRunner, PostgresRunStore, RunBusyError, RunError
from tramai_memory import PostgresChatMemory, PostgresSessionStore


@pytest.fixture
def open_runner(postgres_url):
    with contextlib.ExitStack() as stack:
        yield lambda **options: FlowRunner(
            runs=stack.enter_context(PostgresRunStore(postgres_url, **options))
        )


@pytest.mark.parametrize("store", [PostgresRunStore, PostgresSessionStore, PostgresChatMemory])
@pytest.mark.parametrize(
    "url", [None, "", "runs.db", "postgresql+psycopg://u:hunter2@h/d", "postgresql://u:x@hunter2@h/d"]
)
def test_a_bad_url_is_refused_without_showing_it(store, url):
    with pytest.raises(ConfigurationError, match="must be a PostgreSQL URL") as error:
        store(url)
    assert "hunter2" not in str(error.value)


async def test_a_wrong_password_is_named_and_not_shown(postgres):
    with PostgresRunStore(postgres.url.replace(PASSWORD, "hunter2")) as store:
        with pytest.raises(StoreError, match="password authentication failed") as error:
            await FlowRunner(runs=store).list_runs()
        assert "hunter2" not in str(error.value)


def test_stores_that_start_at_once_make_their_tables_once(postgres_url):
    def start(number):
        with (PostgresSessionStore, PostgresChatMemory)[number % 2](postgres_url) as store:
            return list(store.load("a"))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(start, range(8))) == [[]] * 8


async def test_a_newer_format_is_refused_untouched(open_runner, postgres, postgres_url):
    await (runner := open_runner()).run(chain(same), 1, run_id="r")
    postgres.sql("UPDATE tramai_formats SET version = 3", postgres_url)
    for each in (runner, open_runner()):
        with pytest.raises(StoreError, match=r"newer version 3.*Upgrade tramai"):
            await each.delete("r")
    assert postgres.sql("SELECT count(*) FROM tramai_runs", postgres_url) == [(1,)]


async def test_a_damaged_run_is_refused_and_can_be_deleted(open_runner, postgres, postgres_url):
    await (runner := open_runner()).run(chain(same), 1, run_id="r")
    postgres.sql("UPDATE tramai_run_texts SET text = '{}' WHERE role = 'events'", postgres_url)
    with pytest.raises(StoreError, match="'r' is damaged"):
        await runner.journal("r")
    await runner.delete("r")
    with pytest.raises(RunError, match="no run"):
        await runner.journal("r")
    assert postgres.sql("SELECT count(*) FROM tramai_run_texts", postgres_url) == [(0,)]


async def test_a_crash_of_the_server_loses_nothing_and_the_same_stores_go_on(
    open_runner, postgres, postgres_url
):
    ran, began, restarted = [], asyncio.Event(), asyncio.Event()

    async def first(value):
        ran.append(value)
        return value

    async def second(value):
        began.set()
        await restarted.wait()
        return value + 1

    asking, working, runner = Flow("asking"), chain(first, second), open_runner()
    asking.route(START, to=asking.pause("ask", input=int, output=int))
    with PostgresChatMemory(postgres_url) as chats, PostgresSessionStore(postgres_url) as sessions:
        chats.append("a", [Message("user", "hello")])
        sessions.save("a", {"key": 1})
        await runner.run(asking, 1, run_id="paused")
        task = asyncio.create_task(runner.run(working, 1, run_id="busy"))
        await began.wait()
        await asyncio.to_thread(lambda: (postgres.crash(), postgres.start()))
        restarted.set()
        with contextlib.suppress(StoreError):  # if the crash met one of its writes
            await task
        assert (await runner.resume(working, "busy")).output == 2
        assert (await runner.resume(asking, "paused", answers={"ask#1": 5})).output == 5
        assert (ran, chats.load("a"), sessions.load("a")) == ([1], [Message("user", "hello")], {"key": 1})


def counting_to(last, on_step=lambda n: None):
    async def count(n):
        on_step(n)
        return n + 1

    flow = chain(count)
    flow.route("count", when=lambda n: n < last, to="count")
    flow.route("count", to=END)
    return flow


async def outputs_of(runner, run_id):
    return [each.data["output"] for each in (await runner.journal(run_id)).events if "attempts" in each.data]


async def test_a_step_is_committed_by_one_statement_and_no_transaction_around_it(open_runner, monkeypatch):
    from psycopg import Cursor

    sent, execute = [], Cursor.execute
    monkeypatch.setattr(Cursor, "execute", lambda *a, **k: sent.append(a[1]) or execute(*a, **k))
    await open_runner().run(counting_to(30, sent.append), 0)
    between_steps = [sent.index(n + 1) - sent.index(n) - 1 for n in range(29)]
    assert statistics.median(between_steps) == 1  # now and then it also looks for news


async def test_steps_are_stored_once_where_the_servers_default_is_serializable(postgres_url):
    url = f"{postgres_url}%20-cdefault_transaction_isolation%3Dserializable"
    flow = counting_to(40)
    with PostgresRunStore(url) as one, PostgresRunStore(url) as other:
        runners = FlowRunner(runs=one), FlowRunner(runs=other)
        results = await asyncio.gather(*(each.run(flow, 0) for each in runners))
        for result in results:
            assert await outputs_of(runners[0], result.run_id) == list(range(1, 41))


@pytest.mark.parametrize("is_stored", [True, False])
async def test_a_step_is_stored_once_when_its_connection_breaks(open_runner, monkeypatch, is_stored):
    from psycopg import Cursor, OperationalError

    execute = Cursor.execute

    def breaking(cursor, sql, *args, **options):
        if "tramai_extend(%s" not in sql:
            return execute(cursor, sql, *args, **options)
        if is_stored:
            execute(cursor, sql, *args, **options)
        cursor.connection.close()
        raise OperationalError("the connection is lost")

    monkeypatch.setattr(Cursor, "execute", breaking)
    assert (await (runner := open_runner()).run(counting_to(3), 0, run_id="r")).output == 3
    assert await outputs_of(runner, "r") == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ("UPDATE tramai_runs SET owner = 'another'", RunBusyError, "taken over"),
        ("UPDATE tramai_formats SET version = 3", StoreError, "newer version 3"),
    ],
)
async def test_no_step_is_stored_after_a_takeover_or_an_upgrade(
    open_runner, postgres, postgres_url, change, error, words
):
    texts, count = [], "SELECT count(*) FROM tramai_run_texts"

    def on_step(n):
        if n == 1:
            texts.append(postgres.sql(count, postgres_url))
            postgres.sql(change, postgres_url)

    with pytest.raises(error, match=words):
        await open_runner().run(counting_to(5, on_step), 0)
    assert texts == [postgres.sql(count, postgres_url)]


async def test_a_step_waits_only_so_long_for_a_lock(open_runner, postgres, postgres_url):
    await open_runner().list_runs()
    query = "SELECT 'lock_timeout=30s' = ANY(proconfig) FROM pg_proc WHERE oid = 'tramai_extend'::regproc"
    assert postgres.sql(query, postgres_url) == [(True,)]


async def test_tables_that_were_restored_without_their_function_still_work(
    open_runner, postgres, postgres_url
):
    await (runner := open_runner()).list_runs()
    postgres.sql("DROP FUNCTION tramai_extend", postgres_url)
    await runner.run(counting_to(3), 0, run_id="r")
    assert await outputs_of(runner, "r") == [1, 2, 3]


async def test_closing_the_store_stops_its_runs(open_runner):
    runner, began = open_runner(), asyncio.Event()
    task = asyncio.create_task(runner.run(chain(hang), 1, on_event=lambda _: began.set()))
    await began.wait()
    runner._runs.close()
    for work in (task, runner.list_runs()):
        with pytest.raises(StoreError, match="closed"):
            await work


FORKS = """
import os, sys, warnings
from tramai_memory import PostgresSessionStore

warnings.filterwarnings("ignore", ".*multi-threaded")
store = PostgresSessionStore(sys.argv[1])
store.save("a", {"parent": 1})
if os.fork() == 0:
    store.save("a", {"child": 2})
    sys.exit()
os.wait()
print(store.load("a"))
"""


def test_a_forked_child_has_its_own_connections_and_an_unclosed_store_exits_quietly(postgres_url):
    result = run_python(FORKS, postgres_url)
    assert (result.stdout, result.stderr) == ("{'parent': 1, 'child': 2}\n", "")
