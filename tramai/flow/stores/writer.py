"""The thread that writes for a store in a database, and keeps its leases while event loops are busy."""

import asyncio
import contextlib
import json
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tramai.concurrency.forks import STATE_LOCK, Origin
from tramai.concurrency.threads import wake
from tramai.core.errors import StoreError
from tramai.flow.results import RunBusyError, RunError
from tramai.flow.stores import tables
from tramai.flow.stores.base import RunKey
from tramai.flow.stores.tables import Database, Transaction

T = TypeVar("T")

_LONGEST_HEARTBEAT = 0.5


class Renewable(Protocol):
    key: RunKey

    def flush(self, db: Transaction) -> None:
        """Write what is ready, and renew the lease."""

    def interrupt(self, cause: str | Exception) -> None: ...

    def hear_of_answers(self, count: int) -> None: ...


@dataclass(slots=True)
class Write:
    """`waiters` are woken once `work` is committed, or has failed."""

    key: RunKey  # the only run that it touches
    work: Callable[[Transaction], Any]
    waiters: Sequence["asyncio.Future[None]"]
    on_error: Callable[[Exception], None] = lambda error: None
    # Tried in place of `work` if no other write shares the commit. It gives False if it does not apply.
    shortcut: Callable[[], bool] = lambda: False
    value: Any = None
    error: Exception | None = None


class Writer:
    """Commits all waiting writes in one transaction. Its thread lasts while there are writes or leases."""

    def __init__(self, database: Database, lease: float) -> None:
        self.database, self.lease, self.origin = database, lease, Origin()
        self.held: dict[str, Renewable] = {}  # by owner; only writes touch it
        self.abandoned: set[str] = set()  # owners that have stopped, and could not record that
        self._heartbeat = min(lease / 5, _LONGEST_HEARTBEAT)
        self._writes: queue.SimpleQueue[Write] = queue.SimpleQueue()
        self._began: float | None = None  # of the transaction that is going on
        self._last_duration = 0.0
        self._thread: threading.Thread | None = None

    @property
    def lag(self) -> float:
        """The seconds that a transaction takes at present."""
        began = self._began
        if began is None and self._writes.empty():
            return 0.0
        return max(self._last_duration, 0.0 if began is None else time.monotonic() - began)

    def submit(self, write: Write) -> None:
        if not self.origin.is_here:
            self._finish(
                [write], StoreError("This run belongs to the process that this one was forked from.")
            )
            return
        with STATE_LOCK:
            self._writes.put(write)
            if self._thread is not None:
                return
            thread = self._thread = threading.Thread(target=self._serve, name="tramai-journal", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            with STATE_LOCK:
                writes, self._thread = self._waiting(0), None
            self._finish(writes, StoreError(f"Cannot write the run journal: {error}. Run less at once."))

    async def do(self, key: RunKey, work: Callable[[Transaction], T]) -> T:
        """Once this has begun, `work` is done even if the caller is cancelled."""
        write = Write(key, work, [asyncio.get_running_loop().create_future()])
        self.submit(write)
        await write.waiters[0]
        if write.error is not None:
            raise write.error
        value: T = write.value
        return value

    def close(self) -> None:
        self.database.close()
        if (thread := self._thread) is not None and thread.is_alive():
            thread.join()

    def _serve(self) -> None:
        beaten = polled = time.monotonic()
        while self._is_needed():
            writes = self._waiting(min(self.database.poll, self._heartbeat))
            now = time.monotonic()
            beats = now - beaten >= self._heartbeat
            try:
                if writes or beats:
                    self._began = now
                    self._commit(writes, beats)
                    self._began, self._last_duration = None, time.monotonic() - now
                    self._finish(writes)
                    writes, beaten = [], time.monotonic() if beats else beaten
                if self.held and now - polled >= self.database.poll:
                    self._pass_on_news()
                    polled = now
            except Exception as error:
                self._began = None
                while self.held:
                    self.held.popitem()[1].interrupt(error)
                self._finish(writes + self._waiting(0), error)  # they have waited long enough too

    def _is_needed(self) -> bool:
        with STATE_LOCK:
            if not self.held and self._writes.empty():
                self._thread = None
            return self._thread is not None

    def _waiting(self, patience: float) -> list[Write]:
        writes = []
        with contextlib.suppress(queue.Empty):
            writes.append(self._writes.get(timeout=patience))
        return writes + [self._writes.get() for _ in range(self._writes.qsize())]

    def _commit(self, writes: list[Write], beats: bool) -> None:
        if beats:
            flushing = {write.work for write in writes}  # a flush renews its lease
            idle = [lease for lease in self.held.values() if lease.flush not in flushing]
            writes = writes + [Write(lease.key, lease.flush, ()) for lease in idle]
        if len(writes) == 1 and writes[0].shortcut():
            return
        if len(writes) > 1:  # every process locks rows in one order, so that no two wait for each other
            writes = sorted(writes, key=lambda write: tables.digest(write.key))
        with self.database.write() as db:
            for write in writes:
                try:
                    write.value = write.work(db)
                except (RunError, RunBusyError) as refusal:
                    write.error = refusal

    def _pass_on_news(self) -> None:
        with self.database.read() as db:
            news = tables.news(db)
        for owner, reason, answers in news:
            if lease := self.held.get(owner):
                lease.hear_of_answers(answers)
                if reason is not None:
                    lease.interrupt(json.loads(reason))

    def _finish(self, writes: list[Write], error: Exception | None = None) -> None:
        for write in writes:
            if error is not None:
                write.error = error
                write.on_error(error)
            for waiter in write.waiters:
                wake(waiter)
