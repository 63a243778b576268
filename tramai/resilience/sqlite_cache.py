"""A response cache in a file, which outlives the process and is shared by several."""

import math
import os
import time
from collections.abc import Callable

from tramai.core.checks import check_number
from tramai.core.closing import Closing
from tramai.core.errors import StoreError
from tramai.storage.sqlite import Database

_ROW_BYTES = 100  # what a row and its index entries take, apart from the key and the value

# Triggers keep the total, so that no put has to add up the table.
_SCHEMA = (
    "CREATE TABLE tramai_cache (key TEXT PRIMARY KEY, expires REAL NOT NULL, used INTEGER NOT NULL,"
    " size INTEGER NOT NULL, value BLOB NOT NULL)",
    "CREATE INDEX tramai_cache_expires ON tramai_cache (expires)",
    "CREATE INDEX tramai_cache_used ON tramai_cache (used)",
    "CREATE TABLE tramai_cache_total (size INTEGER NOT NULL)",
    "INSERT INTO tramai_cache_total VALUES (0)",
    "CREATE TRIGGER tramai_cache_added AFTER INSERT ON tramai_cache"
    " BEGIN UPDATE tramai_cache_total SET size = size + new.size; END",
    "CREATE TRIGGER tramai_cache_removed AFTER DELETE ON tramai_cache"
    " BEGIN UPDATE tramai_cache_total SET size = size - old.size; END",
)
# Use is counted, not timed: clocks tie, and go backward.
_NEXT_USE = "(SELECT coalesce(max(used), 0) + 1 FROM tramai_cache)"
_EVICT = """DELETE FROM tramai_cache WHERE rowid = coalesce(
    (SELECT rowid FROM tramai_cache WHERE expires <= ? LIMIT 1),
    (SELECT rowid FROM tramai_cache ORDER BY used LIMIT 1))"""
# Each put drops a few expired rows, so that they go even while there is room.
_SWEEP = (
    "DELETE FROM tramai_cache WHERE rowid IN (SELECT rowid FROM tramai_cache WHERE expires <= ? LIMIT 16)"
)


class SqliteResponseCache(Closing):
    """Keeps replies in a file that outlives the process, and that several processes may share.

    Args:
        path: The SQLite file, which is made if it is missing.
        max_bytes: How much it keeps. Expired replies go first, then those that were used longest ago.
        clock: Gives the time in seconds since 1970, for tests.

    Raises:
        ConfigurationError: `path` names no file, or `max_bytes` is not a whole number above 0.
        StoreError: The file cannot be opened, is damaged, or is of a newer release.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_bytes: int = 256 * 2**20,
        clock: Callable[[], float] = time.time,
    ) -> None:
        check_number("max_bytes", max_bytes, whole=True)
        self._max_bytes, self._clock = max_bytes, clock
        # Look-ups have a connection of their own, so that they never queue behind a put that waits.
        self._database, self._reader = (
            Database(
                path, format="response cache", version=1, schema=_SCHEMA, synchronous="NORMAL", busy_timeout=5
            )
            for _ in range(2)
        )

    def get(self, key: str) -> bytes | None:
        """What was put under `key`, or `None` if nothing was or it has expired."""
        row: tuple[bytes] | None = None
        try:
            with self._reader.read() as db:
                query = "SELECT value FROM tramai_cache WHERE key = ? AND expires > ?"
                if row := db.execute(query, (key, self._clock())).fetchone():
                    # Inside a read, SQLite does not wait for another writer: it fails at once.
                    db.execute(f"UPDATE tramai_cache SET used = {_NEXT_USE} WHERE key = ?", (key,))
        except StoreError:
            if row is None:  # else only the note of this use is lost, as on a full disk
                raise
        return None if row is None else row[0]

    def put(self, key: str, value: bytes, ttl: float | None) -> None:
        """Keep `value` under `key` for `ttl` seconds. With `None` it never expires."""
        size = 2 * len(key) + len(value) + _ROW_BYTES  # the key is in its index too
        with self._database.write() as db:
            now = self._clock()
            db.execute("DELETE FROM tramai_cache WHERE key = ?", (key,))
            if size > self._max_bytes:
                return
            db.execute(_SWEEP, (now,))
            while db.execute("SELECT size FROM tramai_cache_total").fetchone()[0] + size > self._max_bytes:
                if not db.execute(_EVICT, (now,)).rowcount:
                    break
            db.execute(
                f"INSERT INTO tramai_cache VALUES (?, ?, {_NEXT_USE}, ?, ?)",
                (key, math.inf if ttl is None else now + ttl, size, value),
            )

    def close(self) -> None:
        """Close the file. An engine does not do this for you."""
        self._database.close()
        self._reader.close()
