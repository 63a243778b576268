"""One run's ownership in SQLite or PostgreSQL."""

import asyncio
import uuid
import zlib
from collections import deque

from tramai.core.errors import StoreError
from tramai.flow.events import STATUS_AFTER, Event
from tramai.flow.results import RunBusyError
from tramai.flow.stores import tables
from tramai.flow.stores.base import Lease, RunKey
from tramai.flow.stores.tables import Extension, Transaction
from tramai.flow.stores.writer import Write, Writer


class SqlLease(Lease):
    """Methods that take a transaction run in the writer's thread, and the others on the run's loop."""

    def __init__(self, writer: Writer, key: RunKey) -> None:
        super().__init__(key)
        self._writer, self._owner = writer, uuid.uuid4().hex
        self._run = self._checksum = 0
        # The writer sees events only between the loop's callbacks, so it never parts a result from its route.
        self._events: list[Event] = []
        self._lines: list[bytes] = []
        self._ready: deque[tuple[bytes, list[Event], int]] = deque()
        self._waiters: list[asyncio.Future[None]] = []
        self._added = self._durable = 0
        self._answers_heard_of = 0
        self._will_hand_over = self._released = self._has_events = False

    @property
    def is_claimed(self) -> bool:
        return self._run != 0

    def add(self, event: Event) -> int:
        sequence, line = self.records.write(event)
        self._lines.append(line)
        self._events.append(event)
        self._added += 1
        self._hand_over_soon()
        return sequence

    async def _close(self, askings: list[int]) -> dict[int, bytes]:
        known = len(self.records.stored_answers)

        def close(db: Transaction) -> dict[int, bytes]:
            self.flush(db)  # which locks the run's row
            if self._owner not in self._writer.held:
                return {}
            for asking in askings:
                tables.close_asking(db, self._run, asking, self._owner)
            return tables.answers(db, self._run, known)

        answers = await self._writer.do(self.key, close)
        if self.error is not None:
            raise self.error
        return answers

    def hear_of_answers(self, count: int) -> None:
        if count > self._answers_heard_of:
            self._answers_heard_of = count
            self.tell_of_answer()

    async def commit(self) -> None:
        added = self._added
        if self.error is None and self._durable < added:
            self._waiters.append(waiter := self._loop.create_future())
            self._hand_over_soon()
            await waiter
        else:
            await asyncio.sleep(0)
        if self.error is not None:
            raise self.error
        self._durable = max(self._durable, added)

    async def release(self) -> None:
        if self._released:
            return
        self._hand_over()
        self._released = True
        if self.error is None:
            try:
                return await self._writer.do(self.key, self._give_up)
            except StoreError:
                pass
        if not isinstance(self.error, RunBusyError):
            self._writer.abandoned.add(self._owner)

    def claim(self, db: Transaction, row: tables.Row) -> None:
        self._run, self._checksum = row.id, row.checksum
        self._has_events, self._answers_heard_of = row.status is not None, row.answers
        tables.claim(db, row.id, self._owner, self._writer.lease)
        self._writer.held[self._owner] = self

    def flush(self, db: Transaction) -> None:
        if self._owner not in self._writer.held:
            return
        batches = [self._ready.popleft() for _ in range(len(self._ready))]
        text = b"".join(text for text, _, _ in batches)
        self._checksum = zlib.crc32(text, self._checksum)
        if not tables.renew(db, self._run, self._owner, self._writer.lease, self._checksum):
            self._lose()
            return
        if batches:
            events = [event for _, events, _ in batches for event in events]
            tables.append(db, self._run, self.key, text, events, taken=batches[-1][2])
            self._has_events = True
            if self.records.askings:  # so that the run does not pause for an answer that is there
                self.hear_of_answers(tables.answer_count(db, self._run))
        if self._loop.is_closed():  # so nothing will ever release it
            del self._writer.held[self._owner]

    def _extend(self) -> bool:
        """A faster `flush`, with a commit of its own, for one batch that leaves the status as it is."""
        writer = self._writer
        if len(self._ready) != 1 or self._owner not in writer.held:
            return False
        text, events, _ = self._ready[0]
        old, new = self._checksum, zlib.crc32(text, self._checksum)
        if new == old or not STATUS_AFTER.keys().isdisjoint([event.kind for event in events]):
            return False
        self._ready.popleft()
        self._checksum = new
        answers = writer.database.extend(Extension(self._run, self._owner, writer.lease, old, new, text))
        if answers is None:
            self._lose()
        else:
            self.hear_of_answers(answers)
        return True

    def _lose(self) -> None:
        del self._writer.held[self._owner]
        self.interrupt(
            RunBusyError(
                f"The run {self.key.run_id!r} was taken over or deleted, as this process had not "
                f"renewed its lease for {self._writer.lease:g} s. Nothing more was recorded here."
            )
        )

    def _give_up(self, db: Transaction) -> None:
        if self._ready:
            self.flush(db)
        if self._writer.held.pop(self._owner, None):
            taken = len(self.records.stored_answers) if self.has_taken_answers else None
            tables.release(db, self._run, self._owner, taken, is_empty=not self._has_events)

    def _hand_over_soon(self) -> None:
        if not self._will_hand_over:
            self._will_hand_over = True
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        self._will_hand_over = False
        if self._events:
            text = b"\n".join([*self._lines, b""])
            self._ready.append((text, self._events, len(self.records.stored_answers)))
            self._events, self._lines = [], []
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            self._writer.submit(Write(self.key, self.flush, waiters, self.interrupt, self._extend))
