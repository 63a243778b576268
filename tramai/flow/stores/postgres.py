"""Journals in PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tramai.flow.stores import tables
from tramai.flow.stores.sql import SqlRunStore
from tramai.flow.stores.tables import FORMAT, VERSION, Extension
from tramai.storage.postgres import LOCK_TIMEOUT, Database, Transaction

_SHORTEST_STALL = 2.0

_SCHEMA = (
    """CREATE TABLE tramai_runs (
        id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key BYTEA NOT NULL UNIQUE,
        namespace BYTEA NOT NULL, label BIGINT, status TEXT, started FLOAT8, updated FLOAT8,
        checksum BIGINT NOT NULL DEFAULT 0, owner TEXT, expires FLOAT8, cancel BIGINT, flow BYTEA, due FLOAT8,
        answers INT NOT NULL DEFAULT 0, taken INT NOT NULL DEFAULT 0)""",
    "CREATE INDEX tramai_runs_in_order ON tramai_runs (namespace, id)",
    "CREATE INDEX tramai_runs_owned ON tramai_runs (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX tramai_runs_by_status ON tramai_runs (status, due)",
    "CREATE INDEX tramai_runs_answered ON tramai_runs (status) WHERE answers > taken",
    """CREATE TABLE tramai_run_texts (
        position BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run BIGINT, role TEXT, text BYTEA)""",
    "CREATE INDEX tramai_run_texts_in_order ON tramai_run_texts (run, position)",
    """CREATE TABLE tramai_run_answers (
        run BIGINT, asking INT, answer BIGINT, number INT, closer TEXT, PRIMARY KEY (run, asking))""",
    # The usual case of `tables.extend`. The server keeps a function's plans, also behind a pooler.
    f"""CREATE OR REPLACE FUNCTION tramai_extend(
        run_id BIGINT, run_owner TEXT, lease FLOAT8, old_checksum BIGINT, new_checksum BIGINT, events BYTEA,
        OUT answer_count INT
    ) LANGUAGE plpgsql SET lock_timeout = '{LOCK_TIMEOUT}' AS $$ BEGIN
        UPDATE tramai_runs
        SET expires = date_part('epoch', clock_timestamp()) + lease, checksum = new_checksum
        WHERE id = run_id AND owner = run_owner AND checksum = old_checksum
            AND (SELECT version FROM tramai_formats WHERE format = '{FORMAT}') = {VERSION}
        RETURNING answers INTO answer_count;
        IF FOUND THEN
            INSERT INTO tramai_run_texts (run, role, text) VALUES (run_id, 'events', events);
        END IF;
    END $$""",
)


class PostgresRunStore(SqlRunStore):
    """Keeps runs in PostgreSQL, where any number of machines may share them. Needs the `postgres` extra.

    It connects on first use, and makes its tables then, in the first schema of the `search_path`.
    A server that cannot be used gives a `StoreError`, and the runs that it stops can be resumed.

        runner = FlowRunner(engine, runs=PostgresRunStore("postgresql://shop@db/shop"))

    Args:
        url: A connection URL, or any other connection string of libpq.
        lease: A run whose process has shown no life for this many seconds, by the server's clock, may be
            taken over. At most 300.

    Raises:
        ConfigurationError: The URL or the lease is not valid, or the extra is not installed.
    """

    _LONGEST_LEASE = 300

    def __init__(self, url: str, *, lease: float = 5) -> None:
        super().__init__(lambda: Server(url, lease), lease)


class Server:
    poll = 0.2

    def __init__(self, url: str, lease: float = 5) -> None:
        stall = max(lease, _SHORTEST_STALL)
        self.database = Database(url, format=FORMAT, version=VERSION, schema=_SCHEMA, longest_stall=stall)

    @contextmanager
    def read(self) -> Iterator["_Transaction"]:
        with self.database.read() as transaction:
            yield _Transaction(transaction, lock="")

    @contextmanager
    def write(self) -> Iterator["_Transaction"]:
        with self.database.write() as transaction:
            yield _Transaction(transaction, lock=" FOR UPDATE")

    def extend(self, extension: Extension) -> int | None:
        answers: int | None = self.database.call("SELECT tramai_extend(%s, %s, %s, %s, %s, %s)", extension)
        if answers is not None:
            return answers
        with self.write() as db:  # which finds out why, and whether only the reply was lost
            return tables.extend(db, extension)

    def forget_erased(self, what: str) -> None:
        """A client cannot: the server's vacuum, log and backups decide how long deleted rows last."""

    def close(self) -> None:
        self.database.close()


class _Transaction:
    version = VERSION

    def __init__(self, transaction: Transaction, lock: str) -> None:
        self._transaction, self.lock = transaction, lock

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self._transaction.execute(sql, parameters)

    def now(self) -> float:
        return self._transaction.now()

    def add_text(self, run: int, role: str, text: bytes) -> int:
        insert = "INSERT INTO tramai_run_texts (run, role, text) VALUES (?, ?, ?) RETURNING position"
        return int(self.execute(insert, (run, role, text)).fetchone()[0])

    def erase_texts(self, run: int) -> None:
        self.execute("DELETE FROM tramai_run_texts WHERE run = ?", (run,))
