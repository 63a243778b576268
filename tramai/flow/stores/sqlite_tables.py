"""How runs lie in SQLite. Each function works inside its caller's transaction.

A run's row changes all the time, which leaves copies of it in the file, so it holds no user's text.
That is all in `tramai_run_texts`, whose rows are only added at the end and emptied in place.
"""

import hashlib
import json
import time
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tramai.flow.events import STATUS_AFTER, Event
from tramai.flow.stores.base import RunKey, RunSummary

if TYPE_CHECKING:
    from sqlite3 import Connection

SCHEMA = (
    """CREATE TABLE tramai_runs (
        id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, namespace BLOB NOT NULL,
        label INT, status TEXT, started REAL, updated REAL, checksum INT NOT NULL DEFAULT 0,
        owner TEXT, expires REAL, cancel INT)""",
    "CREATE INDEX tramai_runs_in_order ON tramai_runs (namespace)",
    "CREATE INDEX tramai_runs_to_cancel ON tramai_runs (cancel) WHERE cancel IS NOT NULL",
    # `role` is "events" (a line of JSON each), "label" or "cancel".
    "CREATE TABLE tramai_run_texts (position INTEGER PRIMARY KEY, run INT, role TEXT, text BLOB)",
    "CREATE INDEX tramai_run_texts_in_order ON tramai_run_texts (run) WHERE run IS NOT NULL",
)


class Row(NamedTuple):
    id: int
    status: str | None  # None until it has events
    checksum: int  # of all its events, so that a lost or changed one is noticed
    owner: str | None
    expires: float | None
    cancel: int | None


def find(connection: "Connection", key: RunKey, *, create: bool = False) -> Row:
    query = "SELECT id, status, checksum, owner, expires, cancel FROM tramai_runs WHERE key = ?"
    if rows := connection.execute(query, (_digest(key),)).fetchall():
        return Row(*rows[0])
    if not create:
        raise key.unknown()
    insert = "INSERT INTO tramai_runs (key, namespace) VALUES (?, ?)"
    connection.execute(insert, (_digest(key), _digest(key.namespace)))
    return find(connection, key)


def claim(connection: "Connection", run: int, owner: str, lease: float) -> None:
    update = "UPDATE tramai_runs SET owner = ?, expires = ?, cancel = NULL WHERE id = ?"
    connection.execute(update, (owner, time.time() + lease, run))


def renew(connection: "Connection", run: int, owner: str, lease: float, checksum: int) -> bool:
    """False if `owner` has lost the run, and so must not write to it."""
    update = "UPDATE tramai_runs SET expires = ?, checksum = ? WHERE id = ? AND owner = ?"
    return connection.execute(update, (time.time() + lease, checksum, run, owner)).rowcount == 1


def release(connection: "Connection", run: int, owner: str) -> None:
    mine = "WHERE id = ? AND owner = ?"
    if connection.execute(f"DELETE FROM tramai_runs {mine} AND status IS NULL", (run, owner)).rowcount:
        erase(connection, run)
    connection.execute(
        f"UPDATE tramai_runs SET owner = NULL, expires = NULL, cancel = NULL {mine}", (run, owner)
    )


def append(connection: "Connection", run: int, run_id: str, text: bytes, events: Sequence[Event]) -> None:
    _add_text(connection, run, "events", text)
    for event in events:
        if event.kind == "run.started":
            label = _add_text(connection, run, "label", json.dumps([run_id, event.data["flow"]]).encode())
            update = "UPDATE tramai_runs SET label = ?, started = ? WHERE id = ?"
            connection.execute(update, (label, event.time, run))
        if status := STATUS_AFTER.get(event.kind):
            update = "UPDATE tramai_runs SET status = ?, updated = ? WHERE id = ?"
            connection.execute(update, (status, event.time, run))


def records(connection: "Connection", row: Row) -> list[bytes]:
    """The run's encoded events, or none if they are not those that were written."""
    query = (
        "SELECT CAST(ifnull(text, '') AS BLOB) FROM tramai_run_texts "
        "WHERE run = ? AND role = 'events' ORDER BY position"
    )
    text = b"".join(text for (text,) in connection.execute(query, (row.id,)))
    return text.splitlines() if zlib.crc32(text) == row.checksum else []


def ask_to_cancel(connection: "Connection", run: int, reason: str) -> None:
    text = _add_text(connection, run, "cancel", json.dumps(reason).encode())
    connection.execute("UPDATE tramai_runs SET cancel = ? WHERE id = ?", (text, run))


def cancel_requests(connection: "Connection") -> list[tuple[str, bytes]]:
    """Owners that are asked to stop, with the reason as JSON."""
    return connection.execute(
        "SELECT owner, text FROM tramai_runs JOIN tramai_run_texts ON position = cancel "
        "WHERE cancel IS NOT NULL"
    ).fetchall()


def summaries(connection: "Connection", namespace: str | None, limit: int) -> list[RunSummary]:
    query = (
        "SELECT json_extract(CAST(text AS TEXT), '$[0]'), json_extract(CAST(text AS TEXT), '$[1]'), "
        "status, started, updated FROM tramai_runs JOIN tramai_run_texts ON position = label "
        "WHERE namespace = ? ORDER BY id DESC LIMIT ?"
    )
    return [RunSummary(*row) for row in connection.execute(query, (_digest(namespace), min(limit, 2**62)))]


def erase(connection: "Connection", run: int) -> None:
    # Not DELETE: that moves other rows between pages, and leaves copies that secure_delete never finds.
    connection.execute(
        "UPDATE tramai_run_texts SET run = NULL, role = NULL, text = NULL WHERE run = ?", (run,)
    )
    connection.execute("DELETE FROM tramai_runs WHERE id = ?", (run,))


def _add_text(connection: "Connection", run: int, role: str, text: bytes) -> int | None:
    insert = "INSERT INTO tramai_run_texts VALUES (NULL, ?, ?, ?)"
    return connection.execute(insert, (run, role, text)).lastrowid


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()
