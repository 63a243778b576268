"""The thread that writes for a `SqliteRunStore`, and keeps its leases while event loops are busy."""

import asyncio
import contextlib
import json
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tramai.concurrency.threads import STATE_LOCK, wake
from tramai.core.errors import StoreError
from tramai.flow.results import RunBusyError, RunError
from tramai.flow.stores import sqlite_tables as tables
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_CANCEL_POLL = 0.05
_LONGEST_HEARTBEAT = 0.5


class Renewable(Protocol):
    def flush(self, connection: "Connection") -> None:
        """Write what is ready, and renew the lease."""

    def interrupt(self, cause: str | Exception) -> None: ...


@dataclass(slots=True)
class Write:
    """`waiters` are woken once `work` is committed, or has failed."""

    work: Callable[["Connection"], Any]
    waiters: Sequence["asyncio.Future[None]"]
    on_error: Callable[[Exception], None] = lambda error: None
    value: Any = None
    error: Exception | None = None


class Writer:
    """Commits all waiting jobs in one transaction. Its thread lasts while there are jobs or leases."""

    def __init__(self, database: Database, lease: float) -> None:
        self.database, self.lease, self.pid = database, lease, os.getpid()
        self.held: dict[str, Renewable] = {}  # by owner; only jobs touch it
        self.abandoned: set[str] = set()  # owners that have stopped, and could not say so in the file
        self._heartbeat = min(lease / 5, _LONGEST_HEARTBEAT)
        self._jobs: queue.SimpleQueue[Write] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._prepared: Connection | None = None

    def submit(self, job: Write) -> None:
        if self.pid != os.getpid():
            self._finish([job], StoreError("This run belongs to the process that this one was forked from."))
            return
        with STATE_LOCK:
            self._jobs.put(job)
            if self._thread is not None:
                return
            thread = self._thread = threading.Thread(target=self._serve, name="tramai-journal", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            with STATE_LOCK:
                jobs, self._thread = self._waiting(0), None
            self._finish(jobs, StoreError(f"Cannot write the run journal: {error}. Run less at once."))

    async def do(self, work: Callable[["Connection"], T]) -> T:
        """Once this has begun, `work` is done even if the caller is cancelled."""
        job = Write(work, [asyncio.get_running_loop().create_future()])
        self.submit(job)
        await job.waiters[0]
        if job.error is not None:
            raise job.error
        value: T = job.value
        return value

    def close(self) -> None:
        self.database.close()
        if (thread := self._thread) is not None and thread.is_alive():
            thread.join()

    def _serve(self) -> None:
        beaten = polled = time.monotonic()
        while self._is_needed():
            jobs = self._waiting(min(_CANCEL_POLL, self._heartbeat))
            now = time.monotonic()
            beats = now - beaten >= self._heartbeat
            try:
                if jobs or beats:
                    self._commit(jobs, beats)
                    self._finish(jobs)
                    jobs, beaten = [], now if beats else beaten
                if now - polled >= _CANCEL_POLL:
                    self._pass_on_cancels()
                    polled = now
            except Exception as error:
                while self.held:
                    self.held.popitem()[1].interrupt(error)
                self._finish(jobs + self._waiting(0), error)  # they have waited long enough too

    def _is_needed(self) -> bool:
        with STATE_LOCK:
            if not self.held and self._jobs.empty():
                self._thread = None
            return self._thread is not None

    def _waiting(self, patience: float) -> list[Write]:
        jobs = []
        with contextlib.suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=patience))
        return jobs + [self._jobs.get() for _ in range(self._jobs.qsize())]

    def _commit(self, jobs: list[Write], beats: bool) -> None:
        with self.database.write() as connection:
            if connection is not self._prepared:  # for inserts too, as one splits the first page
                self._prepared = connection.execute("PRAGMA secure_delete = ON").connection
            for job in jobs:
                try:
                    job.value = job.work(connection)
                except (RunError, RunBusyError) as refusal:
                    job.error = refusal
            if beats:
                for lease in list(self.held.values()):
                    lease.flush(connection)

    def _pass_on_cancels(self) -> None:
        with self.database.read() as connection:
            requests = tables.cancel_requests(connection)
        for owner, reason in requests:
            if owner in self.held:
                self.held[owner].interrupt(json.loads(reason))

    def _finish(self, jobs: list[Write], error: Exception | None = None) -> None:
        for job in jobs:
            if error is not None:
                job.error = error
                job.on_error(error)
            for waiter in job.waiters:
                wake(waiter)
