import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from tests.support.flows import chain, hang, same
from tests.support.programs import run_python
from tramai import ConfigurationError, StoreError, call_options
from tramai.flow import END, START, Cancelled, Event, Flow, FlowRunner, RunBusyError, RunError, SqliteRunStore
from tramai.flow.stores.base import RunKey


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def open_runner(path):
    stores = []

    def make(**options):
        stores.append(SqliteRunStore(path, **options))
        return FlowRunner(runs=stores[-1])

    yield make
    for store in stores:
        store.close()


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def sabotaged(ran, sabotage):
    """A flow whose second stage calls `sabotage` the first time that it runs."""

    async def first(value):
        ran.append("first")

    async def second(value):
        ran.append("second")
        if ran.count("second") == 1:
            await sabotage()
        return "x" * 100_000

    async def third(value):
        ran.append("third")
        return len(value)

    return chain(first, second, third)


async def hanging(runner, run_id="r"):
    began = asyncio.Event()

    async def wait(value):
        began.set()
        await hang(value)

    task = asyncio.create_task(runner.run(flow := chain(wait), 1, run_id=run_id))
    await began.wait()
    return flow, task


@pytest.mark.parametrize("lease", [0, -1, 11, "5", True, None, float("nan")])
def test_a_bad_lease_is_refused(path, lease):
    with pytest.raises(ConfigurationError, match="lease must be"):
        SqliteRunStore(path, lease=lease)
    assert not path.exists()


async def test_runs_are_listed_newest_first_and_by_namespace(open_runner):
    runner = open_runner()
    for namespace, run_id in [(None, "a"), ("", "a"), (None, "b'\"é😀"), ("\ud800", "c")]:
        with call_options(namespace=namespace):
            await runner.run(chain(same), f"line\nbreak\r\u2028{run_id}", run_id=run_id)
    runner = open_runner()
    newest, oldest = await runner.list_runs()
    assert (newest.run_id, newest.flow, newest.status, oldest.run_id) == (
        "b'\"é😀",
        "chain",
        "completed",
        "a",
    )
    assert oldest.started <= oldest.updated <= newest.started
    assert await runner.list_runs(limit=1) == [newest]
    with call_options(namespace=""):
        await runner.delete("a")
        assert await runner.list_runs() == []
    assert (await runner.resume(chain(same), "a")).output == "line\nbreak\r\u2028a"


async def test_an_unknown_run_is_refused_and_leaves_no_row(open_runner, path):
    runner = open_runner()
    for method in (runner.journal, runner.cancel, runner.delete, lambda id: runner.resume(chain(same), id)):
        with pytest.raises(RunError, match="no run 'r'"):
            await method("r")
    await (await runner._runs._take(RunKey(None, "r"), create=True)).release()
    assert sql(path, "SELECT * FROM tramai_runs") == []


async def test_a_deleted_run_leaves_no_text_on_disk(open_runner, path):
    runner = open_runner()
    names = [f"{'secret' if n % 3 else 'public'}{n}" for n in range(60)]
    await asyncio.gather(
        *(runner.run(chain(same, name=name), name * n**2, run_id=name) for n, name in enumerate(names))
    )
    _, task = await hanging(runner, "secret")
    await open_runner().cancel("secret", reason="secret")
    await task
    for name in ["secret", *names]:
        if name.startswith("secret"):
            await runner.delete(name)
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"secret" not in stored
    assert (await runner.journal("public3")).outputs == {"same#1": "public3" * 9}


async def test_a_wide_map_commits_in_groups_that_keep_results_with_their_routes(open_runner, path):
    flow = Flow("wide")
    flow.route(START, to=(item := flow.stage(same)), each=range, join=END)
    flow.route(item, to=END)
    assert (await open_runner().run(flow, 500)).output == list(range(500))
    groups = [text for (text,) in sql(path, "SELECT text FROM tramai_run_texts WHERE role = 'events'")]
    assert len(groups) < 100
    assert all(text.count(b"step.completed") == text.count(b'"to":["END"]') for text in groups[1:])


async def test_events_that_nobody_commits_are_written_with_a_heartbeat(open_runner):
    _, task = await hanging(open_runner(lease=1))
    reader = open_runner()
    async with asyncio.timeout(10):
        while (await reader.journal("r")).events[-1].kind != "step.started":  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    await reader.cancel("r")
    assert isinstance(await task, Cancelled)


async def test_a_stage_that_blocks_the_loop_stays_the_owner(open_runner):
    async def block(value):
        time.sleep(1.2)  # noqa: ASYNC251
        thread = threading.Thread(target=asyncio.run, args=[compete()])
        thread.start()
        thread.join()

    async def compete():
        with pytest.raises(RunBusyError):
            await open_runner().resume(flow, "r")
        refused.append(True)

    flow, refused = chain(block), []
    assert (await open_runner(lease=1).run(flow, 1, run_id="r")).output is None
    assert refused


async def test_a_cancelled_task_gives_the_run_up_at_any_moment(open_runner, path):
    runner = open_runner()
    for ticks in range(40):
        task = asyncio.create_task(runner.run(chain(same), 1, run_id=f"r{ticks}"))
        await asyncio.sleep(ticks / 10_000)
        task.cancel()
        await asyncio.wait([task])
        assert (await runner.run(chain(same), 1, run_id=f"r{ticks}")).output == 1
    assert sql(path, "SELECT * FROM tramai_runs WHERE owner IS NOT NULL") == []


async def test_the_thread_ends_with_the_last_run(open_runner):
    runner = open_runner()
    flow, task = await hanging(runner)
    thread = runner._runs._writer._thread
    with pytest.raises(RunBusyError):
        await runner.resume(flow, "r")
    await runner.cancel("r")
    await task
    thread.join(10)
    assert not thread.is_alive()


async def test_closing_the_store_stops_its_runs(open_runner):
    runner = open_runner()
    _, task = await hanging(runner)
    runner._runs.close()
    for work in (task, runner.run(chain(same), 1), runner.list_runs()):
        with pytest.raises(StoreError, match="closed"):
            await work


async def test_a_full_disk_stops_the_run_and_it_can_be_resumed(open_runner):
    runner, ran = open_runner(), []

    async def limit(pages=1):
        await runner._runs._writer.do(
            RunKey(None, "r"), lambda db: db.execute(f"PRAGMA max_page_count = {pages}").fetchall()
        )

    flow = sabotaged(ran, limit)
    with pytest.raises(StoreError, match=r"disk is full\. Free some space"):
        await runner.run(flow, 1, run_id="r")
    assert (await runner.journal("r")).outputs == {"first#1": None}
    await limit(10**6)
    assert (await runner.resume(flow, "r")).output == 100_000
    assert ran == ["first", "second", "second", "third"]


@pytest.mark.parametrize("stage_hangs", [False, True])
async def test_a_locked_journal_stops_the_run_and_it_can_be_resumed(
    open_runner, path, monkeypatch, stage_hangs
):
    monkeypatch.setattr("tramai.flow.stores.sqlite._BUSY_TIMEOUT", 0.3)
    runner, ran = open_runner(lease=0.5), []
    with closing(sqlite3.connect(path, isolation_level=None)) as other:

        async def lock():
            other.execute("BEGIN IMMEDIATE")
            if stage_hangs:
                await hang(None)

        flow = sabotaged(ran, lock)
        for _ in range(2):
            with pytest.raises(StoreError, match="keeps it locked"):
                await runner.run(flow, 1, run_id="r")
        assert (await runner.journal("r")).status == "running"
    assert (await open_runner().resume(flow, "r")).output == 100_000
    assert ran == ["first", "second", "second", "third"]


async def test_nothing_is_written_after_a_failed_write(open_runner):
    store = open_runner()._runs
    lease = await store._take(RunKey(None, "r"), create=True)
    lease.add(opening := Event("run.started", 1, data={"flow": "f", "fingerprint": "x"}))
    await lease.commit()
    with pytest.raises(StoreError):
        await store._writer.do(RunKey(None, "r"), lambda connection: connection.execute("not SQL"))
    lease.add(Event("run.completed", 2))
    with pytest.raises(StoreError):
        await lease.commit()
    await lease.release()
    assert (await store._read(RunKey(None, "r"))).events == [opening]


async def test_a_newer_journal_is_refused_untouched(open_runner, path):
    runner = open_runner()
    await runner.run(chain(same), 1, run_id="r")
    sql(path, "UPDATE tramai_formats SET version = 3")
    with pytest.raises(StoreError, match="newer version 3"):
        await runner.delete("r")
    runner._runs.close()
    before = path.read_bytes()
    with pytest.raises(StoreError, match="Upgrade tramai"):
        SqliteRunStore(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tramai_run_texts SET text = replace(text, '777', '778') WHERE role = 'events'",
        "UPDATE tramai_run_texts SET text = NULL WHERE role = 'events'",
        "DELETE FROM tramai_run_texts WHERE CAST(text AS TEXT) LIKE '%step.completed%'",
        "DELETE FROM tramai_run_texts",
    ],
)
async def test_a_damaged_run_is_refused_and_can_be_deleted(open_runner, path, damage):
    runner = open_runner()
    await runner.run(chain(same), 777, run_id="r")
    sql(path, damage)
    await runner.run(chain(same), 1, run_id="other")
    for work in (runner.journal("r"), runner.run(chain(same), 777, run_id="r"), runner.cancel("r")):
        with pytest.raises(StoreError, match="'r' is damaged"):
            await work
    await runner.delete("r")
    assert [run.run_id for run in await runner.list_runs()] == ["other"]


def test_a_file_that_is_no_journal_is_refused_untouched(path):
    path.write_text("notes\n" * 1000)
    with pytest.raises(StoreError, match="not a database"):
        SqliteRunStore(path)
    assert path.read_text() == "notes\n" * 1000


FORKS = """
import asyncio, os, sys, warnings
from tramai.flow import START, Flow, FlowRunner, RunBusyError, SqliteRunStore

warnings.filterwarnings("ignore", ".*multi-threaded")
runner, flow = FlowRunner(runs=SqliteRunStore(sys.argv[1])), Flow("f")

async def in_child():
    print((await runner.run(flow, "child")).output, flush=True)
    try:
        await runner.resume(flow, "parent")
    except RunBusyError:
        print("busy", flush=True)

@flow.stage
def fork(value):
    if value == "parent":
        if os.fork() == 0:
            asyncio.run(in_child())
            os._exit(0)
        os.wait()
    return value

flow.route(START, to=fork)
print(asyncio.run(runner.run(flow, "parent", run_id="parent")).output)
"""


def test_a_child_forked_during_a_run_uses_the_store_and_leaves_that_run_alone(path):
    result = run_python(FORKS, path)
    assert (result.stdout.split(), result.stderr) == (["child", "busy", "parent"], "")


async def test_plain_stages_share_a_thread_that_ends_with_the_run(open_runner):
    threads = set()

    def first(value):
        threads.add(threading.current_thread())

    def second(value):
        first(value)

    await open_runner().run(chain(first, second), 1)
    [thread] = threads
    thread.join(10)
    assert not thread.is_alive()
