"""Finds runs in the tables, and reads them."""

import json
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from tramai.flow.journal import damaged
from tramai.flow.stores import tables
from tramai.flow.stores.base import ENDED, OPEN, STATUSES, RunKey, RunSummary
from tramai.flow.stores.records import Records
from tramai.flow.stores.tables import Row, Transaction, digest

_PAGE = 500
_NO_LIVE_OWNER = "(owner IS NULL OR expires <= ?)"
_READY = (
    "(status = 'running' OR (status = 'paused' AND due <= ?) OR (status = 'paused' AND answers > taken)) "
    f"AND flow IS NOT NULL AND {_NO_LIVE_OWNER}"
)


def newest(
    db: Transaction,
    namespace: str | None,
    limit: int,
    statuses: Sequence[str],
    flow: str | None,
    before: str | None,
) -> list[RunSummary]:
    below = None if before is None else tables.find(db, RunKey(namespace, before)).id
    where = f"namespace = ? AND {_has_status(statuses)}"
    found = _select(db, where, [digest(namespace)], flow=flow, below=below, page=min(limit, _PAGE))
    return [replace(summary, namespace=namespace) for _, summary in islice(found, min(limit, 2**62))]


def ready(db: Transaction) -> list[RunSummary]:
    if db.version == 1:
        return []
    # All at once, which lets the database use an index for each kind of readiness.
    return [summary for _, summary in _select(db, _READY, [time.time(), db.now()], page=None)][::-1]


def is_ready(db: Transaction, run: int) -> bool:
    query = f"SELECT 1 FROM tramai_runs WHERE id = ? AND {_READY}"
    return bool(db.execute(query, (run, time.time(), db.now())).fetchall())


def open_runs(db: Transaction, flow: str) -> list[tuple[bytes, RunSummary]]:
    """Each with the digest of its key."""
    return list(_select(db, _has_status(OPEN), [], flow=flow))[::-1]


def by_digest(db: Transaction, key: bytes) -> Row | None:
    found = db.execute(f"SELECT {tables.row_columns(db)} FROM tramai_runs WHERE key = ?", (key,)).fetchall()
    return Row(*found[0]) if found else None


def prunable(db: Transaction, namespace: str | None, ended_before: float) -> list[int]:
    """Some of them, so that no transaction is long. Their rows are locked in the order that writers use."""
    query = (
        f"SELECT id FROM tramai_runs WHERE namespace = ? AND {_has_status(ENDED)} AND updated <= ? "
        f"AND {_NO_LIVE_OWNER} ORDER BY key LIMIT {_PAGE}{db.lock}"
    )
    return [id for (id,) in db.execute(query, (digest(namespace), ended_before, db.now())).fetchall()]


def fetch(db: Transaction, row: Row, records: Records) -> list[bytes]:
    """Note the row's state in `records`, and give the lines that it has yet to read."""
    texts = tables.events_after(db, row.id, records.position)
    text = b"".join(text for _, text in texts)
    if zlib.crc32(text, records.checksum) != row.checksum:
        raise damaged(records.run_id)
    records.status, records.checksum = row.status, row.checksum
    records.position = texts[-1][0] if texts else records.position
    if row.answers > len(records.stored_answers):
        records.stored_answers |= tables.answers(db, row.id, len(records.stored_answers))
    return text.splitlines()


def _has_status(statuses: Sequence[str]) -> str:
    """Written out, as an index of some rows cannot be matched to parameters. These are our own words."""
    assert set(statuses) <= set(STATUSES)
    return f"status IN ({', '.join(map(repr, statuses))})"


def _select(
    db: Transaction,
    where: str,
    parameters: list[Any],
    *,
    flow: str | None = None,
    below: int | None = None,
    page: int | None = _PAGE,
) -> Iterator[tuple[bytes, RunSummary]]:
    """The newest first."""
    if flow is not None and db.version > 1:
        where, parameters = f"{where} AND (flow = ? OR flow IS NULL)", [*parameters, digest(flow)]
    query = (
        f"SELECT id, key, namespace, text, status, started, updated, {'due' if db.version > 1 else 'NULL'}, "
        f"expires FROM tramai_runs JOIN tramai_run_texts ON position = label WHERE {where}"
    )
    while True:
        if page is None:
            rows = sorted(db.execute(query, parameters), reverse=True)
        else:
            paged = f"{query} AND id < ? ORDER BY id DESC LIMIT {page}"
            rows = db.execute(paged, [*parameters, below or 2**62]).fetchall()
        for _, key, namespace, label, status, started, updated, due, expires in rows:
            try:
                run_id, name, *rest = json.loads(label)
                namespace, metadata = rest or (f"<{namespace.hex()}>", {})
            except (ValueError, TypeError):  # damaged: with no id to show, it must not hide the others
                continue
            if flow in (None, name):
                lost = status == "running" and (expires or 0) <= db.now()
                yield key, RunSummary(run_id, name, status, started, updated, namespace, metadata, due, lost)
        if page is None or len(rows) < page:
            return
        below = rows[-1][0]
