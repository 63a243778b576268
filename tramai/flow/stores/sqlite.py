"""Journals in a SQLite file."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tramai.concurrency.bounded_threads import call_store, in_bounded_thread
from tramai.concurrency.forks import STATE_LOCK
from tramai.core.closing import Closing
from tramai.core.errors import ConfigurationError, StoreError
from tramai.flow.events import VERSION, Event
from tramai.flow.journal import decode
from tramai.flow.stores import sqlite_tables as tables
from tramai.flow.stores.base import Lease, RunKey, RunStore, RunSummary
from tramai.flow.stores.sqlite_lease import SqliteLease
from tramai.flow.stores.sqlite_writer import Writer
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_LONGEST_LEASE = 10
_BUSY_TIMEOUT = 8.0
_OWNER_POLL = 0.02


class SqliteRunStore(RunStore, Closing):
    """Keeps runs through crashes and power cuts. Threads and processes of one machine may share the file.

    A run whose process has shown no life for `lease` seconds may be taken over.
    """

    def __init__(self, path: str | os.PathLike[str], *, lease: float = 5) -> None:
        if isinstance(lease, bool) or not isinstance(lease, int | float) or not 0 < lease <= _LONGEST_LEASE:
            raise ConfigurationError(
                f"lease must be a number of seconds above 0 and at most {_LONGEST_LEASE}, not {lease!r}."
            )
        connect = partial(
            Database,
            path,
            format="run journal",
            version=VERSION,
            schema=tables.SCHEMA,
            busy_timeout=_BUSY_TIMEOUT,
        )
        self._reader = connect()  # a connection of its own, so that a long read holds up no heartbeat
        self._last_writer = Writer(connect(), lease)

    def close(self) -> None:
        """Runs that are still going stop with a `StoreError`, and can be resumed."""
        self._reader.close()
        self._writer.close()

    @property
    def _writer(self) -> Writer:
        with STATE_LOCK:
            if not self._last_writer.origin.is_here:  # a forked child has neither the thread nor the runs
                self._last_writer = Writer(self._last_writer.database, self._last_writer.lease)
            return self._last_writer

    async def _take(self, key: RunKey, *, create: bool) -> Lease:
        lease = SqliteLease(self._writer, key)
        try:
            row = await self._once_free(key, lease.claim, create=create)
            if row.status is not None:
                lease.events = await self._events(key)
        except BaseException as error:
            if isinstance(error, StoreError) and not lease.is_claimed:
                raise  # releasing would wait for the same lock again
            await lease.release()
            raise
        return lease

    async def _events(self, key: RunKey) -> list[Event]:
        def records(connection: "Connection") -> list[bytes]:
            if (row := tables.find(connection, key)).status is None:
                raise key.unknown()
            return tables.records(connection, row)

        return await in_bounded_thread(self, lambda: decode(key.run_id, self._read(records)))

    async def _ask_to_cancel(self, key: RunKey, reason: str) -> None:
        writer = self._writer

        def ask(connection: "Connection") -> None:
            row = tables.find(connection, key)
            if row.owner in writer.held:
                writer.held[row.owner].interrupt(reason)
            elif row.owner is not None and row.cancel is None:
                tables.ask_to_cancel(connection, row.id, reason)

        await writer.do(ask)

    async def _list(self, namespace: str | None, limit: int) -> list[RunSummary]:
        return await in_bounded_thread(
            self, lambda: self._read(lambda connection: tables.summaries(connection, namespace, limit))
        )

    async def _delete(self, key: RunKey) -> None:
        await self._once_free(key, lambda connection, row: tables.erase(connection, row.id))
        if not await call_store(self._reader.empty_log, _BUSY_TIMEOUT):
            raise StoreError(
                f"The run {key.run_id!r} is deleted, but a reader keeps its text in {self._reader.path}-wal. "
                "End that reader's transaction; the text goes when the file's last connection closes."
            )

    def _read(self, read: Callable[["Connection"], T]) -> T:
        with self._reader.read() as connection:
            return read(connection)

    async def _once_free(
        self, key: RunKey, act: Callable[["Connection", tables.Row], None], *, create: bool = False
    ) -> tables.Row:
        """Do `act` in a transaction that finds the run with no live owner."""
        writer, first = self._writer, None
        give_up = time.monotonic() + _LONGEST_LEASE  # in case the clock was set back

        def attempt(connection: "Connection") -> tables.Row | None:
            nonlocal first
            row = tables.find(connection, key, create=create)
            if row.owner in writer.held:
                raise key.busy()
            if row.owner is not None and row.owner not in writer.abandoned:
                first = first or row
                if (row.owner, row.expires) != (first.owner, first.expires):
                    raise key.busy()
                if time.time() < (row.expires or 0) and time.monotonic() < give_up:
                    return None
            writer.abandoned.discard(row.owner or "")
            act(connection, row)
            return row

        while (row := await writer.do(attempt)) is None:  # noqa: ASYNC110 (another process sets no Event)
            await asyncio.sleep(_OWNER_POLL)
        return row
