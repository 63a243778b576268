"""Sessions in a SQLite file: a row for each key."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tramai.storage import sessions
from tramai_memory.sqlite_store import SqliteStore, digest

_SCHEMA = (
    "CREATE TABLE tramai_sessions"
    " (position INTEGER PRIMARY KEY, session BLOB, key_digest BLOB, key BLOB, value BLOB)",
    "CREATE INDEX tramai_sessions_by_key ON tramai_sessions (session, key_digest) WHERE session IS NOT NULL",
)
_LOAD = (
    "SELECT CAST(ifnull(key, '') AS BLOB), CAST(ifnull(value, '') AS BLOB) FROM tramai_sessions"
    " WHERE session = ? ORDER BY position"
)
_ERASE = (
    "UPDATE tramai_sessions SET session = NULL, key_digest = NULL, key = NULL, value = NULL WHERE session = ?"
)


class SqliteSessionStore(SqliteStore):
    """Keeps the sessions of flows. Threads and processes of one machine may share the file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "session store", _SCHEMA)

    def load(self, id: str) -> dict[str, Any]:
        """The session, which is empty if it was never saved."""
        with self._database.read() as connection:
            rows = connection.execute(_LOAD, (digest(id),)).fetchall()
        return sessions.decode(rows, self._place)

    def save(self, id: str, changed: Mapping[str, Any], removed: Sequence[str] = ()) -> None:
        """Set and remove these keys together, and leave the others."""
        writes, session = sessions.encode(changed, removed), digest(id)
        with self._writing() as connection:
            connection.executemany(f"{_ERASE} AND key_digest = ?", ((session, digest(key)) for key in writes))
            connection.executemany(
                "INSERT INTO tramai_sessions VALUES (NULL, ?, ?, ?, ?)",
                ((session, digest(key), key, value) for key, value in writes.items() if value),
            )

    def clear(self, id: str) -> None:
        """Delete the session, and overwrite its text, earlier values too, in the file and in its log."""
        with self._writing() as connection:
            connection.execute(_ERASE, (digest(id),))
        self._erase_log("session")
