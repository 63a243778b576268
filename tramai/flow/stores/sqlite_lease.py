"""One run's ownership in a `SqliteRunStore`."""

import asyncio
import uuid
import zlib
from collections import deque
from typing import TYPE_CHECKING

from tramai.core.errors import StoreError
from tramai.flow.events import Event, encode
from tramai.flow.results import RunBusyError
from tramai.flow.stores import sqlite_tables as tables
from tramai.flow.stores.base import Lease, RunKey
from tramai.flow.stores.sqlite_writer import Write, Writer

if TYPE_CHECKING:
    from sqlite3 import Connection


class SqliteLease(Lease):
    """Methods that take a connection run in the writer's thread, and the others on the run's loop."""

    def __init__(self, writer: Writer, key: RunKey) -> None:
        super().__init__([])
        self._writer, self._key, self._owner = writer, key, uuid.uuid4().hex
        self._loop = asyncio.get_running_loop()
        self._run = self._checksum = 0
        # The writer sees events only between the loop's callbacks, so it never parts a result from its route.
        self._events: list[Event] = []
        self._lines: list[bytes] = []
        self._ready: deque[tuple[bytes, list[Event]]] = deque()
        self._waiters: list[asyncio.Future[None]] = []
        self._added = self._durable = 0
        self._will_hand_over = self._released = False

    @property
    def is_claimed(self) -> bool:
        return self._run != 0

    def add(self, event: Event) -> None:
        self._lines.append(encode(event))
        self._events.append(event)
        self._added += 1
        self._hand_over_soon()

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
                return await self._writer.do(self._give_up)
            except StoreError:
                pass
        if not isinstance(self.error, RunBusyError):
            self._writer.abandoned.add(self._owner)

    def claim(self, connection: "Connection", row: tables.Row) -> None:
        self._run, self._checksum = row.id, row.checksum
        tables.claim(connection, row.id, self._owner, self._writer.lease)
        self._writer.held[self._owner] = self

    def flush(self, connection: "Connection") -> None:
        if self._owner not in self._writer.held:
            return
        batches = [self._ready.popleft() for _ in range(len(self._ready))]
        text = b"".join(text for text, _ in batches)
        self._checksum = zlib.crc32(text, self._checksum)
        if not tables.renew(connection, self._run, self._owner, self._writer.lease, self._checksum):
            del self._writer.held[self._owner]
            self.interrupt(
                RunBusyError(
                    f"The run {self._key.run_id!r} was taken over or deleted, as this process had not "
                    f"renewed its lease for {self._writer.lease:g} s. Nothing more was recorded here."
                )
            )
            return
        if batches:
            events = [event for _, events in batches for event in events]
            tables.append(connection, self._run, self._key.run_id, text, events)
        if self._loop.is_closed():  # so nothing will ever release it
            del self._writer.held[self._owner]

    def _give_up(self, connection: "Connection") -> None:
        if self._ready:
            self.flush(connection)
        if self._writer.held.pop(self._owner, None):
            tables.release(connection, self._run, self._owner)

    def _hand_over_soon(self) -> None:
        if not self._will_hand_over:
            self._will_hand_over = True
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        self._will_hand_over = False
        if self._events:
            self._ready.append((b"\n".join([*self._lines, b""]), self._events))
            self._events, self._lines = [], []
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            self._writer.submit(Write(self.flush, waiters, on_error=self.interrupt))
