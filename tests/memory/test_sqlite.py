import contextlib
import random
import sqlite3

import pytest

from tests.memory.turns import DAMAGED, DAMAGED_INSIDE, NEWER, turn
from tramai import Image, Message, StoreError, ToolCall
from tramai_memory import SqliteChatMemory


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.db"


@pytest.fixture
def memory(path):
    with contextlib.closing(SqliteChatMemory(path)) as memory:
        yield memory


@pytest.fixture
def sql(path, memory):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield lambda *query: connection.execute(*query).fetchall()


def test_version_1_is_stored_in_this_form(memory, sql):
    image = Image(data=b"abc", media_type="image/png")
    memory.append(
        "a",
        [
            Message("user", "é", attachments=[image]),
            Message("assistant", "", tool_calls=[ToolCall("1", "f", "{}")]),
            Message("tool", "no", tool_call_id="1", is_error=True),
        ],
    )
    assert sql("SELECT substr(hex(conversation), 1, 8), turn FROM tramai_turns") == [
        (
            "CA978112",
            '{"version":1,"messages":[{"role":"user","content":"\\u00e9",'
            '"attachments":[{"kind":"image","data":"YWJj","media_type":"image/png"}]},'
            '{"role":"assistant","content":"","tool_calls":[{"id":"1","name":"f","arguments":"{}"}]},'
            '{"role":"tool","content":"no","tool_call_id":"1","is_error":true}]}',
        )
    ]


def test_a_turn_takes_as_many_steps_after_100_000_turns_as_after_100(memory, sql):
    def steps_after(more):
        sql(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) INSERT INTO "
            "tramai_turns SELECT NULL, conversation, turn FROM n, tramai_turns WHERE position = 1",
            [more],
        )
        steps = []
        memory._database._shared.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert memory.load("a") == turn("a") * 10
        memory.append("a", turn("a"))
        return len(steps)

    memory.append("a", turn("a"))
    steps_after(20)  # prepares the statements
    assert 0 < steps_after(78) == steps_after(99_900)
    assert sql("SELECT count(*) FROM tramai_turns") == [(100_002,)]


@pytest.mark.parametrize("seed", range(3))
def test_no_copy_of_cleared_text_stays_on_disk(memory, path, seed):
    def on_disk(id):
        return any(f"<{id}>".encode() in file.read_bytes() for file in path.parent.iterdir())

    memory._database._shared.connection.execute("PRAGMA synchronous = OFF")
    chance = random.Random(seed)
    for n in range(1500):
        id = str(chance.randrange(40))
        memory.append(id, turn(f"<{id}>" * chance.choice([2, 5, 20, 50, 150, 1000])))
        if n % 300 == 299:
            memory.clear(id)
    for id in map(str, range(40)):
        assert on_disk(id) == bool(memory.history(id))
        memory.clear(id)
        assert not on_disk(id)


def test_clear_says_so_when_a_reader_keeps_the_text(memory, sql, monkeypatch):
    monkeypatch.setattr("tramai_memory.sqlite._ERASE_TIMEOUT", 0)
    memory.append("a", turn("a"))
    sql("BEGIN")
    sql("SELECT * FROM tramai_turns")
    with pytest.raises(StoreError, match="a reader keeps its text"):
        memory.clear("a")
    sql("COMMIT")
    memory.clear("a")
    assert memory.history("a") == []


def test_a_full_disk_raises_and_stores_nothing(memory):
    memory.append("a", turn("a"))
    memory._database._shared.connection.execute("PRAGMA max_page_count = 10")
    with pytest.raises(StoreError, match="Free some space"):
        memory.append("a", turn("b" * 100_000))
    assert memory.history("a") == turn("a")


@pytest.mark.parametrize("stored", [NEWER, *DAMAGED, *DAMAGED_INSIDE], ids=lambda text: text[-30:])
def test_a_damaged_or_newer_turn_is_refused_untouched(memory, sql, stored):
    memory.append("a", turn("a"))
    sql("UPDATE tramai_turns SET turn = ?", [stored])
    for use in (memory.load, memory.history, lambda id: memory.append(id, turn("b"))):
        with pytest.raises(StoreError, match="Upgrade tramai" if stored == NEWER else "damaged"):
            use("a")
    assert sql("SELECT turn FROM tramai_turns") == [(stored,)]
    if stored == NEWER:
        with pytest.raises(StoreError, match="Upgrade tramai"):
            memory.clear("a")
        assert sql("SELECT turn FROM tramai_turns") == [(stored,)]
    else:
        memory.clear("a")
        assert memory.load("a") == []


@pytest.mark.parametrize("fault", ["newer", "cut", "foreign"])
def test_a_damaged_or_newer_file_is_refused_untouched(path, fault):
    with contextlib.closing(SqliteChatMemory(path)) as memory:
        memory.append("a", turn("a" * 20_000))
    if fault == "newer":
        with contextlib.closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE tramai_formats SET version = 2")
    else:
        path.write_bytes(path.read_bytes()[:-8192] if fault == "cut" else b"notes\n" * 1000)
    before = path.read_bytes()
    with pytest.raises(StoreError, match="Upgrade tramai" if fault == "newer" else "Restore it"):
        SqliteChatMemory(path).load("a")
    assert path.read_bytes() == before
