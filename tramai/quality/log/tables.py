"""The log's file: its tables, and the writes to them."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tramai.core.errors import StoreError
from tramai.quality.log.entries import Entry
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

# Details are apart, so that totals read only short rows. Each combination of filters has an index that ends
# in `time`, so that a search reads no more calls than it gives, however rare they are.
_SCHEMA = (
    """CREATE TABLE tramai_calls (
        id INTEGER PRIMARY KEY, call_id TEXT NOT NULL, time REAL NOT NULL, method TEXT NOT NULL,
        namespace TEXT, conversation_id TEXT, route TEXT, failed INT NOT NULL, is_trial INT NOT NULL,
        tokens INT NOT NULL, cost REAL, expected TEXT)""",
    "CREATE TABLE tramai_call_details (id INTEGER PRIMARY KEY, details BLOB NOT NULL)",
    """CREATE TRIGGER tramai_calls_deleted AFTER DELETE ON tramai_calls
        BEGIN DELETE FROM tramai_call_details WHERE id = old.id; END""",
    "CREATE INDEX tramai_calls_by_id ON tramai_calls (call_id)",
    "CREATE INDEX tramai_calls_by_time ON tramai_calls (failed, time)",
    "CREATE INDEX tramai_calls_by_method ON tramai_calls (method, failed, time)",
    "CREATE INDEX tramai_calls_by_namespace ON tramai_calls (namespace, failed, time)",
    "CREATE INDEX tramai_calls_by_both ON tramai_calls (namespace, method, failed, time)",
    """CREATE INDEX tramai_calls_by_conversation ON tramai_calls (conversation_id, failed, time)
        WHERE conversation_id IS NOT NULL""",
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
        with self._write() as connection:
            [(last,)] = connection.execute("SELECT coalesce(max(id), 0) FROM tramai_calls")
            ids = range(last + 1, last + 1 + len(entries))
            *columns, details = zip(*entries, strict=True)
            _insert(connection, f"tramai_calls (id, {COLUMNS})", ids, columns)
            _insert(connection, "tramai_call_details", ids, [details])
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


def _insert(connection: "Connection", table: str, ids: range, columns: Sequence[Sequence[object]]) -> None:
    """In one statement, since each statement gives up the GIL, which a busy program then keeps for 5 ms."""
    # A statement takes as long to compile as to run. So rows of zeros, which are not inserted, fill it up
    # to a power of two, and `sqlite3` has those few sizes in its cache.
    rows, width = 1 << (len(ids) - 1).bit_length(), 1 + len(columns)
    values: list[object] = [0] * (rows * width)
    for place, column in enumerate([ids, *columns]):
        values[place : len(ids) * width : width] = column
    marks = ",".join([f"({','.join('?' * width)})"] * rows)
    # OR FAIL spares the statement a journal of its own: an error rolls back the whole transaction anyway.
    connection.execute(f"INSERT OR FAIL INTO {table} SELECT * FROM (VALUES {marks}) WHERE column1", values)
