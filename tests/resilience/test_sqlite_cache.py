import gc
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.services import Desk, Recorder
from tramai import ConfigurationError, SqliteResponseCache, StoreError, TramaiEngine, with_options
from tramai.storage.sqlite import Database
from tramai.testing import FakeProvider

VALUE = b"x" * 1000
THREE = 3500  # bytes that hold three such values


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def keys(path):
    return "".join(key for (key,) in sql(path, "SELECT key FROM tramai_cache ORDER BY key"))


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def notes(path, **options):
    return Database(path, format="notes", version=1, schema=["CREATE TABLE tramai_notes (n)"], **options)


def assert_sound(path, max_bytes):
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    [(total,)] = sql(path, "SELECT size FROM tramai_cache_total")
    assert [(total,)] == sql(path, "SELECT sum(size) FROM tramai_cache") and total <= max_bytes


def assert_refused_untouched(path, message):
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message) as caught:
        SqliteResponseCache(path)
    assert str(path) in str(caught.value) and path.read_bytes() == before


def test_answers_outlive_the_engine(path):
    fake = FakeProvider(["Hello"])
    for _ in range(2):
        with SqliteResponseCache(path) as cache, TramaiEngine(fake, model="m", cache=cache) as engine:
            assert with_options(engine.create(Desk), cacheable=True).say("Hi") == "Hello"
    assert len(fake.requests) == 1


def test_a_closed_cache_says_so_and_is_a_miss(path):
    cache, seen = SqliteResponseCache(path), Recorder()
    cache.close()
    with pytest.raises(StoreError, match="closed"):
        cache.get("a")
    with TramaiEngine(FakeProvider(["Hello"]), model="m", cache=cache, observers=[seen]) as engine:
        assert with_options(engine.create(Desk), cacheable=True).say("Hi") == "Hello"
    assert [event["error"] for event in seen.named("cache.failed")] == ["StoreError"] * 2


def test_entries_expire_and_are_swept(path):
    now = 0
    with SqliteResponseCache(path, clock=lambda: now) as cache:
        cache.put("a", b"1", 10)
        cache.put("b", b"2", None)
        now = 9.9
        assert cache.get("a") == b"1"
        now = 10
        assert (cache.get("a"), cache.get("b")) == (None, b"2")
        cache.put("c", b"3", 10)
    assert keys(path) == "bc"


def test_the_expired_go_first_then_the_least_recently_used(path):
    now = 0
    with SqliteResponseCache(path, max_bytes=THREE, clock=lambda: now) as cache:
        for key, ttl in [("a", None), ("b", None), ("c", 5)]:
            cache.put(key, VALUE, ttl)
        now = 6
        cache.put("d", VALUE, None)
        assert keys(path) == "abd"
        cache.get("a")
        cache.put("e", VALUE, None)
        cache.put("e", VALUE, None)
        assert keys(path) == "ade"


def test_a_value_that_cannot_fit_pushes_out_only_its_predecessor(path):
    with SqliteResponseCache(path, max_bytes=THREE) as cache:
        cache.put("a", VALUE, None)
        cache.put("b", VALUE, None)
        cache.put("b", VALUE * 4, None)
    assert keys(path) == "a"


def test_the_file_stays_bounded_and_a_put_scans_nothing(path):
    steps = []
    with SqliteResponseCache(path, max_bytes=500_000) as cache:
        for n in range(2000):
            cache.put(f"{n:064}", b"x" * 300, 3600)
        cache._database._shared.connection.set_progress_handler(lambda: steps.append(1), 1)
        cache.put("a", VALUE, None)
    assert len(steps) < 900 < sql(path, "SELECT count(*) FROM tramai_cache")[0][0]
    assert path.stat().st_size < 750_000


def test_threads_share_one_cache(path):
    def use(n):
        cache.put(str(n), b"%d" % n, None)
        return cache.get(str(n))

    with SqliteResponseCache(path) as cache, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(200))) == [b"%d" % n for n in range(200)]


def test_processes_race_to_create_and_fill_one_file(tmp_path):
    program = """
import sys
from tramai import SqliteResponseCache
print(flush=True)
sys.stdin.read()
for file in range(10):
    with SqliteResponseCache(f"{sys.argv[1]}/new/{file}.db", max_bytes=5000) as cache:
        for n in range(20):
            cache.put(str(n), b"%d" % n * 200, None)
            assert cache.get(str(n // 2)) in (None, b"%d" % (n // 2) * 200)
"""
    workers = [python(program, tmp_path) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    for worker in workers:
        with worker:
            assert worker.wait() == 0
    for file in range(10):
        assert_sound(tmp_path / "new" / f"{file}.db", 5000)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_amid_writes_leaves_both_sides_working(path):
    program = """
import os, sys, threading
from tramai import SqliteResponseCache
cache = SqliteResponseCache(sys.argv[1])
def fill(name):
    for n in range(100):
        cache.put(f"{name}{n}", b"x", None)
writer = threading.Thread(target=fill, args=["parent"])
writer.start()
for child in "abc":
    if not os.fork():
        fill(child)
        os._exit(0)
writer.join()
cache.close()
assert [os.wait()[1] for _ in "abc"] == [0, 0, 0]
"""
    with python(program, path) as worker:
        assert worker.wait() == 0
    assert sql(path, "SELECT count(*) FROM tramai_cache") == [(400,)]
    assert_sound(path, 100_000)


def test_formats_and_a_users_tables_share_a_file(path):
    sql(path, "CREATE TABLE mine AS SELECT 7")
    sql(path, "PRAGMA user_version = 42")
    with closing(notes(path)), SqliteResponseCache(path) as cache:
        cache.put("a", b"1", None)
    assert sql(path, "SELECT * FROM tramai_formats ORDER BY 1") == [("notes", 1), ("response cache", 1)]
    assert sql(path, "SELECT * FROM mine") + sql(path, "PRAGMA user_version") == [(7,), (42,)]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_a_newer_version_is_refused_also_once_open(path):
    with SqliteResponseCache(path) as cache:
        sql(path, "UPDATE tramai_formats SET version = 2")
        with pytest.raises(StoreError, match="newer version 2"):
            cache.put("a", b"1", None)
    assert_refused_untouched(path, r"newer version 2.*Upgrade tramai")


def test_a_newer_version_in_a_crashed_writers_log_is_refused(path):
    SqliteResponseCache(path).close()
    program = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("UPDATE tramai_formats SET version = 2")
os._exit(0)
"""
    with python(program, path) as worker:
        assert worker.wait() == 0
    assert_refused_untouched(path, "newer version 2")


@pytest.mark.parametrize("content", [b"\n", b"My notes.", b"My notes. " * 1000])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    assert_refused_untouched(path, r"not a database.*another path")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:6000], lambda data: data[:4096].ljust(len(data), b"?")]
)
def test_a_damaged_file_is_refused(path, damage):
    sql(path, "CREATE TABLE mine AS SELECT zeroblob(20000)")
    path.write_bytes(damage(path.read_bytes()))
    assert_refused_untouched(path, "backup")


def test_a_users_table_of_the_same_name_is_left_alone(path):
    sql(path, "CREATE TABLE tramai_cache_total (mine)")
    assert_refused_untouched(path, r"already exists.*another path")


def test_a_failed_write_leaves_no_trace(path):
    with closing(notes(path)) as database:
        with pytest.raises(StoreError, match="no such table"), database.write() as db:
            db.execute("INSERT INTO tramai_notes VALUES (1)")
            db.execute("DELETE FROM missing")
        with database.read() as db:
            assert db.execute("SELECT * FROM tramai_notes").fetchall() == []


def test_a_writer_holds_up_writers_for_a_while_and_readers_not_at_all(path):
    with closing(notes(path)) as first, closing(notes(path, busy_timeout=0.01)) as second, first.write():
        with second.read() as db:
            assert db.execute("SELECT * FROM tramai_notes").fetchall() == []
        with pytest.raises(StoreError, match="locked"), second.write():
            pass


def test_the_home_folder_is_found_and_folders_are_made(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    SqliteResponseCache("~/a b/é?#%.db").close()
    assert os.listdir(tmp_path / "a b") == ["é?#%.db"]


def test_bad_arguments_are_named(tmp_path, path):
    path.touch()
    for unusable in (tmp_path, path / "below.db"):
        with pytest.raises(StoreError, match="may write"):
            SqliteResponseCache(unusable)
    for nameless in ("", ":memory:", None):
        with pytest.raises(ConfigurationError, match="must name a file"):
            SqliteResponseCache(nameless)
    with pytest.raises(ConfigurationError, match="max_bytes"):
        SqliteResponseCache(path, max_bytes=0)


def test_a_forgotten_cache_closes_itself(path):
    cycle = [SqliteResponseCache(path)]
    cycle.append(cycle)
    cycle[0].put("a", b"1", None)
    del cycle
    gc.collect()
    assert os.listdir(path.parent) == [path.name]


def test_importing_tramai_does_not_load_sqlite():
    with python("import sys, tramai; assert 'sqlite3' not in sys.modules") as worker:
        assert worker.wait() == 0


ON_A_FULL_DISK = """
import contextlib, resource, signal, sys
from concurrent.futures import ThreadPoolExecutor
from tramai import SqliteResponseCache, StoreError

def use(number):
    with contextlib.suppress(StoreError):
        cache.put(str(number), b"new", None)
    return cache.get("a")

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # no write past this offset succeeds
with SqliteResponseCache(sys.argv[1]) as cache, ThreadPoolExecutor(4) as threads:
    assert list(threads.map(use, range(20))) == [b"old"] * 20
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    cache.put("b", b"later", None)
"""


def test_a_cache_that_is_opened_on_a_full_disk_gives_its_hits_and_writes_once_there_is_room(path):
    pytest.importorskip("resource")
    with SqliteResponseCache(path) as cache:
        cache.put("a", b"old", None)
    subprocess.run([sys.executable, "-B", "-c", ON_A_FULL_DISK, path], check=True, timeout=120)
    with SqliteResponseCache(path) as cache:
        assert (cache.get("a"), cache.get("b")) == (b"old", b"later")
