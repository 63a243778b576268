"""How runs lie in SQLite and in PostgreSQL. Each function works inside its caller's transaction.

A run's row changes all the time, which leaves copies of it in a file, so it holds no user's text.
That is all in `tramai_run_texts`, whose `role` is "events" (lines of JSON), "label", "cancel" or "answer".
`tramai_run_answers` has a row for each asking of a request that has an answer, or that an owner has closed.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tramai.flow.events import STATUS_AFTER, Event
from tramai.flow.stores.base import RunKey

FORMAT, VERSION = "run journal", 2


class Transaction(Protocol):
    """All that differs between the two databases."""

    version: int  # of the format. Only a reader can meet an older one.
    lock: str  # what makes a SELECT hold its rows against other writers

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any: ...

    def now(self) -> float:
        """The clock of leases, which is the same for every process."""

    def add_text(self, run: int, role: str, text: bytes) -> int: ...

    def erase_texts(self, run: int) -> None: ...


class Database(Protocol):
    poll: float  # seconds between looks at what other processes have written

    def read(self) -> AbstractContextManager[Transaction]: ...

    def write(self) -> AbstractContextManager[Transaction]: ...

    def extend(self, extension: "Extension") -> int | None:
        """The function `extend`, as a transaction of its own and as fast as the database allows."""

    def forget_erased(self, what: str) -> None:
        """Leave no copy of erased text, if the database allows that."""

    def close(self) -> None: ...


class Row(NamedTuple):
    id: int
    status: str | None  # None until it has events
    started: float | None
    checksum: int  # of all its events, so that a lost or changed one is noticed
    owner: str | None
    expires: float | None
    cancel: int | None
    label: int | None
    flow: bytes | None = None  # a digest. None in a run from version 1, whose label lacks the namespace.
    answers: int = 0  # how many are stored. The column `taken` says how many an owner had seen at the end.


class Extension(NamedTuple):
    """Events that leave a run's status as it is, which is what most steps write."""

    run: int
    owner: str
    lease: float
    old_checksum: int
    checksum: int  # never the old one, so it tells whether the text is stored
    text: bytes


def row_columns(db: Transaction) -> str:
    first = "id, status, started, checksum, owner, expires, cancel, label"
    return first if db.version == 1 else f"{first}, flow, answers"


def find(db: Transaction, key: RunKey, *, create: bool = False) -> Row:
    query = f"SELECT {row_columns(db)} FROM tramai_runs WHERE key = ?{db.lock}"
    while not (rows := db.execute(query, (digest(key),)).fetchall()):
        if not create:
            raise key.unknown()
        insert = "INSERT INTO tramai_runs (key, namespace) VALUES (?, ?) ON CONFLICT DO NOTHING"
        db.execute(insert, (digest(key), digest(key.namespace)))
    return Row(*rows[0])


def claim(db: Transaction, run: int, owner: str, lease: float) -> None:
    update = "UPDATE tramai_runs SET owner = ?, expires = ?, cancel = NULL WHERE id = ?"
    db.execute(update, (owner, db.now() + lease, run))


def renew(db: Transaction, run: int, owner: str, lease: float, checksum: int) -> bool:
    """False if `owner` has lost the run, and so must not write to it."""
    update = "UPDATE tramai_runs SET expires = ?, checksum = ? WHERE id = ? AND owner = ?"
    return bool(db.execute(update, (db.now() + lease, checksum, run, owner)).rowcount == 1)


def release(db: Transaction, run: int, owner: str, taken: int | None, *, is_empty: bool) -> None:
    update = (
        "UPDATE tramai_runs SET owner = NULL, expires = NULL, cancel = NULL, taken = coalesce(?, taken) "
        "WHERE id = ? AND owner = ?"
    )
    if db.execute(update, (taken, run, owner)).rowcount and is_empty:
        erase(db, run)


def append(db: Transaction, run: int, key: RunKey, text: bytes, events: Sequence[Event], taken: int) -> None:
    db.add_text(run, "events", text)
    if (first := events[0]).kind == "run.started":
        _label(db, run, key, first.data["flow"], first.data.get("metadata") or {})
    if last := next((event for event in reversed(events) if event.kind in STATUS_AFTER), None):
        db.execute(
            "UPDATE tramai_runs SET status = ?, started = coalesce(started, ?), updated = ?, due = ?, "
            "taken = ? WHERE id = ?",
            (STATUS_AFTER[last.kind], first.time, last.time, last.data.get("due"), taken, run),
        )


def extend(db: Transaction, extension: Extension) -> int | None:
    """Renew the lease and append, unless an earlier try did.

    Gives the number of the run's answers, or None if the owner has lost the run.
    """
    run, owner, lease, _, checksum, text = extension
    query = f"SELECT checksum, answers FROM tramai_runs WHERE id = ? AND owner = ?{db.lock}"
    if (row := db.execute(query, (run, owner)).fetchone()) is None:
        return None
    renew(db, run, owner, lease, checksum)
    if row[0] != checksum:
        db.add_text(run, "events", text)
    return int(row[1])


def record_namespace(db: Transaction, row: Row, key: RunKey, flow: str) -> None:
    """Version 1 kept only its digest, so such a run cannot be recovered until someone names it."""
    if row.flow is None:
        _label(db, row.id, key, flow, {})


def events_after(db: Transaction, run: int, position: int) -> list[tuple[int, bytes]]:
    query = (
        "SELECT position, text FROM tramai_run_texts WHERE run = ? AND position > ? AND role = 'events' "
        "ORDER BY position"
    )
    return [(at, as_bytes(text)) for at, text in db.execute(query, (run, position))]


def answers(db: Transaction, run: int, known: int = 0) -> dict[int, bytes]:
    """By asking, without the first `known`."""
    query = (
        "SELECT asking, text FROM tramai_run_answers a LEFT JOIN tramai_run_texts ON position = answer "
        "WHERE a.run = ? AND number > ? ORDER BY number"
    )
    return {asking: as_bytes(text) for asking, text in db.execute(query, (run, known))}


def answer_count(db: Transaction, run: int) -> int:
    return int(db.execute("SELECT answers FROM tramai_runs WHERE id = ?", (run,)).fetchone()[0])


def asking_state(db: Transaction, run: int, asking: int) -> tuple[bool, str | None]:
    """Whether it has an answer, and the owner that last closed it."""
    query = "SELECT answer, closer FROM tramai_run_answers WHERE run = ? AND asking = ?"
    answer, closer = db.execute(query, (run, asking)).fetchone() or (None, None)
    return answer is not None, closer


def store_answer(db: Transaction, row: Row, asking: int, text: bytes) -> None:
    db.execute(
        "INSERT INTO tramai_run_answers (run, asking, answer, number) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (run, asking) DO UPDATE SET answer = excluded.answer, number = excluded.number",
        (row.id, asking, db.add_text(row.id, "answer", text), row.answers + 1),
    )
    db.execute("UPDATE tramai_runs SET answers = answers + 1 WHERE id = ?", (row.id,))


def close_asking(db: Transaction, run: int, asking: int, owner: str) -> None:
    db.execute(
        "INSERT INTO tramai_run_answers (run, asking, closer) VALUES (?, ?, ?) "
        "ON CONFLICT (run, asking) DO UPDATE SET closer = excluded.closer",
        (run, asking, owner),
    )


def ask_to_cancel(db: Transaction, run: int, reason: str) -> None:
    text = db.add_text(run, "cancel", json.dumps(reason).encode())
    db.execute("UPDATE tramai_runs SET cancel = ? WHERE id = ?", (text, run))


def news(db: Transaction) -> list[tuple[str, bytes | None, int]]:
    """Owners that are asked to stop or have answers: the reason as JSON, and the number of answers."""
    query = (
        "SELECT owner, text, answers FROM tramai_runs LEFT JOIN tramai_run_texts ON position = cancel "
        "WHERE owner IS NOT NULL AND (cancel IS NOT NULL OR answers > taken)"
    )
    return list(db.execute(query))


def erase(db: Transaction, run: int) -> None:
    db.erase_texts(run)
    db.execute("DELETE FROM tramai_run_answers WHERE run = ?", (run,))
    db.execute("DELETE FROM tramai_runs WHERE id = ?", (run,))


def digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()


def as_bytes(text: bytes | str | None) -> bytes:
    """SQLite lets other software leave anything in a column."""
    return text if isinstance(text, bytes) else str(text).encode()


def _label(db: Transaction, run: int, key: RunKey, flow: str, metadata: dict[str, Any]) -> None:
    label = db.add_text(run, "label", json.dumps([key.run_id, flow, key.namespace, metadata]).encode())
    db.execute("UPDATE tramai_runs SET label = ?, flow = ? WHERE id = ?", (label, digest(flow), run))
