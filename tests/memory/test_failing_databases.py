"""Chat memories in a SQL database that is locked, down or read-only."""

import asyncio
import contextlib
import sqlite3
from functools import partial

import pytest

from tests.memory.turns import turn
from tests.support.postgres import serving
from tramai import StoreError
from tramai.concurrency.bounded_threads import call_store
from tramai.storage.sqlite import Database
from tramai_memory import PostgresChatMemory, SqliteChatMemory


@pytest.fixture
def one_thread(monkeypatch):
    monkeypatch.setattr("tramai.concurrency.bounded_threads.MOST_THREADS", 1)


async def fail_together(memory):
    """If each waited for the database in its turn, these would take over a minute."""
    async with asyncio.timeout(20):
        appends = (call_store(memory.append, str(n), turn(n)) for n in range(400))
        errors = await asyncio.gather(*appends, return_exceptions=True)
    return all(isinstance(each, StoreError) for each in errors)


async def test_requests_that_queue_for_a_locked_file_fail_together(tmp_path, monkeypatch, one_thread):
    monkeypatch.setattr("tramai_memory.sqlite.Database", partial(Database, busy_timeout=0.2))
    with SqliteChatMemory(tmp_path / "chat.db") as memory:
        with contextlib.closing(sqlite3.connect(tmp_path / "chat.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert await fail_together(memory)
        await call_store(memory.append, "c", turn(1))


async def test_requests_that_queue_for_a_server_that_is_down_fail_together(monkeypatch, one_thread):
    pytest.importorskip("psycopg_pool")
    monkeypatch.setattr("tramai.storage.postgres._PATIENCE", 0.3)
    with serving() as server, PostgresChatMemory(server.url) as memory:
        with contextlib.suppress(StoreError):  # its set-up is all that this needs
            memory.load("c")
        server.crash()
        assert await fail_together(memory)


def test_a_connection_to_a_server_that_refuses_writes_is_not_kept(postgres, postgres_url):
    with PostgresChatMemory(postgres_url) as memory:
        memory.load("c")
        with memory._database.write() as db:
            db.execute("SET default_transaction_read_only = on")  # as a standby's connections are
        with contextlib.suppress(StoreError):
            memory.append("lost", turn(1))
        for number in range(3):
            memory.append("c", turn(number))
