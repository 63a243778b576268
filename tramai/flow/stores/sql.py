"""What the run stores in SQLite and PostgreSQL share, which is all but their connections."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TypeVar

from tramai.concurrency.bounded_threads import in_bounded_thread
from tramai.concurrency.forks import STATE_LOCK
from tramai.core.closing import Closing
from tramai.core.errors import ConfigurationError, StoreError
from tramai.flow.events import Event, encode
from tramai.flow.stores import listing, tables
from tramai.flow.stores.base import ENDED, STATUSES, Lease, OpenRun, RunKey, RunStore, RunSummary, too_late
from tramai.flow.stores.records import Records
from tramai.flow.stores.sql_lease import SqlLease
from tramai.flow.stores.tables import Database, Row, Transaction
from tramai.flow.stores.writer import Writer

T = TypeVar("T")

_OWNER_POLL = 0.02


class SqlRunStore(RunStore, Closing):
    _LONGEST_LEASE: float

    def __init__(self, connect: Callable[[], Database], lease: float) -> None:
        longest = self._LONGEST_LEASE
        if isinstance(lease, bool) or not isinstance(lease, int | float) or not 0 < lease <= longest:
            raise ConfigurationError(
                f"lease must be a number of seconds above 0 and at most {longest}, not {lease!r}."
            )
        self._reader = connect()  # apart from the writer's, so that a long read holds up no heartbeat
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

    def _lag(self) -> float:
        return self._writer.lag

    async def _take(self, key: RunKey, *, create: bool, if_ready: bool = False) -> Lease:
        lease = SqlLease(self._writer, key)
        try:
            row = await self._once_free(key, lease.claim, create=create, if_ready=if_ready)
            if row.status is not None:
                flow = (await self._read(key, lease.records)).events[0].data["flow"]
                if row.flow is None:
                    await self._writer.do(key, lambda db: tables.record_namespace(db, row, key, flow))
        except BaseException as error:
            if isinstance(error, StoreError) and not lease.is_claimed:
                raise  # releasing would wait for the same lock again
            await lease.release()
            raise
        return lease

    async def _read(self, key: RunKey, records: Records | None = None) -> Records:
        records = records or Records(key.run_id)

        def read() -> None:
            with self._reader.read() as db:
                lines = listing.fetch(db, _same_run(db, key, records), records)
            records.read(lines)

        await in_bounded_thread(self, read)
        return records

    async def _answer(self, key: RunKey, request_id: str, accept: Callable[[Records], Event]) -> None:
        writer, records = self._writer, Records(key.run_id)

        def store(text: bytes, db: Transaction) -> bool:
            row, asking = _same_run(db, key, records), records.askings[request_id]
            is_answered, closer = tables.asking_state(db, row.id, asking)
            if is_answered or (closer is not None and closer == row.owner):
                raise too_late(request_id, is_answered=is_answered)
            if row.checksum != records.checksum and (closer is not None or row.status in ENDED):
                return False  # the journal says whether that owner did end the request
            tables.record_namespace(db, row, key, records.events[0].data["flow"])
            tables.store_answer(db, row, asking, text)
            return True

        while not await writer.do(key, partial(store, encode(accept(await self._read(key, records))))):
            pass

    async def _ask_to_cancel(self, key: RunKey, reason: str) -> None:
        writer = self._writer

        def ask(db: Transaction) -> None:
            row = tables.find(db, key)
            if row.owner in writer.held:
                writer.held[row.owner].interrupt(reason)
            elif row.owner is not None and row.cancel is None:
                tables.ask_to_cancel(db, row.id, reason)

        await writer.do(key, ask)

    async def _list(
        self,
        namespace: str | None,
        limit: int,
        statuses: Sequence[str] = STATUSES,
        flow: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        return await self._query(lambda db: listing.newest(db, namespace, limit, statuses, flow, before))

    async def _ready(self) -> list[RunSummary]:
        return await self._query(listing.ready)

    async def _open_runs(self, flow: str) -> AsyncIterator[OpenRun]:
        def read(key: bytes, run: RunSummary, db: Transaction) -> OpenRun | None:
            if (row := listing.by_digest(db, key)) is None:
                return None
            records = Records(run.run_id)
            try:
                records.read(listing.fetch(db, row, records))
                return OpenRun(run.namespace, run.run_id, records.events, records.answers)
            except StoreError as damage:
                return OpenRun(run.namespace, run.run_id, [], [], str(damage))

        for key, summary in await self._query(lambda db: listing.open_runs(db, flow)):
            if run := await self._query(partial(read, key, summary)):
                yield run

    async def _delete(self, key: RunKey) -> None:
        await self._once_free(key, lambda db, row: tables.erase(db, row.id))
        await in_bounded_thread(self, partial(self._reader.forget_erased, f"The run {key.run_id!r}"))

    async def _prune(self, namespace: str | None, ended_before: float) -> int:
        def prune_some() -> int:
            with self._reader.write() as db:  # it locks many rows, so it cannot join the writer's batches
                runs = listing.prunable(db, namespace, ended_before)
                for run in runs:
                    tables.erase(db, run)
            return len(runs)

        count = 0
        while pruned := await in_bounded_thread(self, prune_some):
            count += pruned
            await asyncio.sleep(self._reader.poll)  # for other writers, whose leases must not run out
        if count:
            await in_bounded_thread(self, partial(self._reader.forget_erased, "Each old run"))
        return count

    async def _query(self, query: Callable[[Transaction], T]) -> T:
        def read() -> T:
            with self._reader.read() as db:
                return query(db)

        return await in_bounded_thread(self, read)

    async def _once_free(
        self,
        key: RunKey,
        act: Callable[[Transaction, Row], None],
        *,
        create: bool = False,
        if_ready: bool = False,
    ) -> Row:
        """Do `act` in a transaction that finds the run with no live owner."""
        writer, first = self._writer, None
        give_up = time.monotonic() + self._LONGEST_LEASE  # in case the clock was set back

        def attempt(db: Transaction) -> Row | None:
            nonlocal first
            row = tables.find(db, key, create=create)
            if row.owner in writer.held or (if_ready and not listing.is_ready(db, row.id)):
                raise key.busy()
            if row.owner is not None and row.owner not in writer.abandoned:
                first = first or row
                if (row.owner, row.expires) != (first.owner, first.expires):
                    raise key.busy()
                if db.now() < (row.expires or 0) and time.monotonic() < give_up:
                    return None
            writer.abandoned.discard(row.owner or "")
            act(db, row)
            return row

        while (row := await writer.do(key, attempt)) is None:  # noqa: ASYNC110 (another process sets no Event)
            await asyncio.sleep(_OWNER_POLL)
        return row


def _same_run(db: Transaction, key: RunKey, records: Records) -> Row:
    """The run that `records` began to read, and not a later one that has taken its id."""
    row = tables.find(db, key)
    if row.status is None or (records.events and records.events[0].time != row.started):
        raise key.unknown()
    return row
