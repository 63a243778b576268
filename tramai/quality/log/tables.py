"""The log's file: its tables, and the writes to them."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from tramai.core.errors import StoreError
from tramai.quality.log.entries import Entry
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

# Details are apart, so that totals read only short rows. Each index also holds the other filters' columns,
# so that a search for a rare combination reads no row that it does not give.
_SCHEMA = (
    """CREATE TABLE tramai_calls (
        id INTEGER PRIMARY KEY, call_id TEXT NOT NULL, time REAL NOT NULL, method TEXT NOT NULL,
        namespace TEXT, conversation_id TEXT, route TEXT, failed INT NOT NULL, is_trial INT NOT NULL,
        tokens INT NOT NULL, cost REAL, expected TEXT)""",
    "CREATE TABLE tramai_call_details (id INTEGER PRIMARY KEY, details BLOB NOT NULL)",
    """CREATE TRIGGER tramai_calls_deleted AFTER DELETE ON tramai_calls
        BEGIN DELETE FROM tramai_call_details WHERE id = old.id; END""",
    "CREATE INDEX tramai_calls_by_id ON tramai_calls (call_id)",
    "CREATE INDEX tramai_calls_by_time ON tramai_calls (time, failed)",
    "CREATE INDEX tramai_calls_by_method ON tramai_calls (method, time, failed)",
    "CREATE INDEX tramai_calls_by_namespace ON tramai_calls (namespace, time, failed)",
    "CREATE INDEX tramai_calls_by_both ON tramai_calls (namespace, method, time, failed)",
    """CREATE INDEX tramai_calls_by_conversation ON tramai_calls (conversation_id, time)
        WHERE conversation_id IS NOT NULL""",
    "CREATE INDEX tramai_calls_failed ON tramai_calls (time, namespace, method) WHERE failed",
)
COLUMNS = ", ".join(Entry._fields[:-1])
GROUP = 1000  # the most calls in one transaction: their values must fit SQLite's 32,766 parameters
_SHARE_FREED = 0.05  # beyond what is needed, so that the next groups fit too
_MOST_EVICTED = 5_000  # in one statement
_READERS_WAIT = 10.0


class Tables:
    def __init__(self, path: str | os.PathLike[str], max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.database = Database(
            path, format="call log", version=1, schema=_SCHEMA, synchronous="NORMAL", private=True
        )

    def add(self, entries: Sequence[Entry]) -> int:
        """Gives the count of `entries` for which there was no room."""
        # All rows go in one statement: each statement gives up the GIL, which a busy program keeps for 5 ms.
        with self._write() as connection:
            [(last,)] = connection.execute("SELECT coalesce(max(id), 0) FROM tramai_calls")
            numbered = list(enumerate(entries, last + 1))
            _insert(connection, f"tramai_calls (id, {COLUMNS})", [(id, *each[:-1]) for id, each in numbered])
            _insert(connection, "tramai_call_details", [(id, each.details) for id, each in numbered])
            if self._used(connection) <= self._max_bytes:
                return 0
            self._make_room(connection)
            [(kept,)] = connection.execute("SELECT count(*) FROM tramai_calls WHERE id > ?", (last,))
            return len(entries) - int(kept)

    def label(self, call_id: str, expected: str) -> bool:
        with self._write() as connection:
            query = "UPDATE tramai_calls SET expected = ? WHERE call_id = ?"
            return connection.execute(query, (expected, call_id)).rowcount > 0

    def delete(self, condition: str, values: Sequence[object]) -> int:
        with self._write() as connection:
            count = connection.execute(f"DELETE FROM tramai_calls WHERE {condition}", values).rowcount
        with self.database.read() as connection:
            # `secure_delete` misses the copies that a row leaves where it is moved from one page to another.
            connection.commit()
            connection.execute("VACUUM")
        if not self.database.empty_log(_READERS_WAIT):
            raise StoreError(
                f"The calls are deleted, but their text is still in {self.database.path}-wal, as another "
                "connection is reading it. End that one's transaction, and delete again."
            )
        return count

    @contextlib.contextmanager
    def _write(self) -> Iterator["Connection"]:
        with self.database.write() as connection:
            connection.execute("PRAGMA secure_delete = FAST")  # the file is rewritten when that must be sure
            yield connection

    def _used(self, connection: "Connection") -> int:
        [(used,)] = connection.execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(used)

    def _make_room(self, connection: "Connection") -> None:
        """Delete the oldest unlabelled calls. A call larger than the whole log goes first, and alone."""
        connection.execute(
            """DELETE FROM tramai_calls WHERE expected IS NULL AND id IN (SELECT id FROM (
                SELECT id, length(details) AS size FROM tramai_call_details ORDER BY id DESC LIMIT ?
            ) WHERE size > ?)""",
            (GROUP, self._max_bytes),
        )
        while (excess := self._used(connection) - self._max_bytes * (1 - _SHARE_FREED)) > 0:
            # A call takes more than its details, so half of the excess in details does not overshoot by much.
            deleted = connection.execute(
                """DELETE FROM tramai_calls WHERE id IN (SELECT id FROM (
                    SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM (
                        SELECT id, length(details) AS size
                        FROM tramai_calls JOIN tramai_call_details USING (id)
                        WHERE expected IS NULL ORDER BY id LIMIT ?)
                ) WHERE before < ?)""",
                (_MOST_EVICTED, excess / 2),
            )
            if not deleted.rowcount:
                return


def _insert(connection: "Connection", table: str, rows: Sequence[Sequence[object]]) -> None:
    row = f"({','.join('?' * len(rows[0]))})"
    connection.execute(f"INSERT INTO {table} VALUES {','.join([row] * len(rows))}", [*chain(*rows)])
