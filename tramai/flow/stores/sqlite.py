"""Journals in a SQLite file."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tramai.core.errors import StoreError
from tramai.flow.stores import tables
from tramai.flow.stores.sql import SqlRunStore
from tramai.flow.stores.tables import FORMAT, VERSION, Extension
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

_BUSY_TIMEOUT = 8.0

_VERSION_1 = (
    """CREATE TABLE tramai_runs (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, namespace BLOB NOT NULL,
        label INT, status TEXT, started REAL, updated REAL, checksum INT NOT NULL DEFAULT 0,
        owner TEXT, expires REAL, cancel INT)""",
    "CREATE INDEX tramai_runs_in_order ON tramai_runs (namespace)",
    "CREATE TABLE tramai_run_texts (position INTEGER PRIMARY KEY, run INT, role TEXT, text BLOB)",
    "CREATE INDEX tramai_run_texts_in_order ON tramai_run_texts (run) WHERE run IS NOT NULL",
)
# No event is rewritten: a record of version 1 is a record of version 2 that has nothing packed.
_TO_VERSION_2 = (
    "ALTER TABLE tramai_runs ADD COLUMN flow BLOB",
    "ALTER TABLE tramai_runs ADD COLUMN due REAL",
    "ALTER TABLE tramai_runs ADD COLUMN answers INT NOT NULL DEFAULT 0",
    "ALTER TABLE tramai_runs ADD COLUMN taken INT NOT NULL DEFAULT 0",
    "DROP INDEX IF EXISTS tramai_runs_to_cancel",
    "CREATE INDEX tramai_runs_owned ON tramai_runs (owner) WHERE owner IS NOT NULL",
    "CREATE INDEX tramai_runs_by_status ON tramai_runs (status, due)",
    """CREATE TABLE tramai_run_answers (
        run INT, asking INT, answer INT, number INT, closer TEXT, PRIMARY KEY (run, asking))""",
)


class SqliteRunStore(SqlRunStore):
    """Keeps runs through crashes and power cuts. Threads and processes of one machine may share the file.

    A file of an earlier release is upgraded by the first write, and never by reading.

    Args:
        path: The file, which is made if there is none.
        lease: A run whose process has shown no life for this many seconds may be taken over. At most 10.

    Raises:
        StoreError: The file is damaged, cannot be opened, or was written by a newer release.
    """

    _LONGEST_LEASE = 10

    def __init__(self, path: str | os.PathLike[str], *, lease: float = 5) -> None:
        super().__init__(lambda: _File(path), lease)


class _File:
    poll = 0.05

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._database = Database(
            path,
            format=FORMAT,
            version=VERSION,
            schema=_VERSION_1 + _TO_VERSION_2,
            upgrades={1: _TO_VERSION_2},
            busy_timeout=_BUSY_TIMEOUT,
        )
        self._prepared: Connection | None = None

    @contextmanager
    def read(self) -> Iterator["_Transaction"]:
        with self._database.read() as connection:
            yield _Transaction(connection, self._database.stored_version)

    @contextmanager
    def write(self) -> Iterator["_Transaction"]:
        with self._database.write() as connection:
            yield self._writing(connection)

    def extend(self, extension: Extension) -> int | None:
        with self._database.write() as connection:
            return tables.extend(self._writing(connection), extension)

    def forget_erased(self, what: str) -> None:
        if not self._database.empty_log(_BUSY_TIMEOUT):
            raise StoreError(
                f"{what} is deleted, but a reader keeps its text in {self._database.path}-wal. "
                "End that reader's transaction; the text goes when the file's last connection closes."
            )

    def close(self) -> None:
        self._database.close()

    def _writing(self, connection: "Connection") -> "_Transaction":
        if connection is not self._prepared:  # for inserts too, as one splits the first page
            self._prepared = connection.execute("PRAGMA secure_delete = ON").connection
        return _Transaction(connection, VERSION)


class _Transaction:
    lock = ""  # a writer has the whole file

    def __init__(self, connection: "Connection", version: int) -> None:
        self._connection, self.version = connection, version

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        return self._connection.execute(sql, parameters)

    def now(self) -> float:
        return time.time()

    def add_text(self, run: int, role: str, text: bytes) -> int:
        return int(
            self.execute("INSERT INTO tramai_run_texts VALUES (NULL, ?, ?, ?)", (run, role, text)).lastrowid
        )

    def erase_texts(self, run: int) -> None:
        # Not DELETE: that moves other rows between pages, and leaves copies that secure_delete never finds.
        self.execute("UPDATE tramai_run_texts SET run = NULL, role = NULL, text = NULL WHERE run = ?", (run,))
