"""Writes ended calls in groups, on a thread that lives only while there are some."""

import threading
from collections import deque

from tramai.concurrency.forks import STATE_LOCK
from tramai.core import logs
from tramai.quality.log.entries import Entry, written
from tramai.quality.log.observation import CallObservation
from tramai.quality.log.tables import GROUP, Tables

_INTERVAL = 0.25  # seconds that a call waits for others to join its group
_MOST_WAITING = 128 * 2**20  # about this many bytes of calls; later ones are dropped
_CALL_SIZE = 2_000  # apart from its messages


class Writer:
    """One for each process. Its thread is no daemon, so a normal exit waits for it."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._waiting: deque[tuple[CallObservation, int]] = deque()
        self._size = 0
        self._is_running = self.is_closed = False
        self._writing, self._hurry = threading.RLock(), threading.Event()
        self.dropped = self._overflowed = 0

    def add(self, call: CallObservation) -> None:
        size = _CALL_SIZE
        for message in call.messages:
            size += len(message.content)
            for file in message.attachments:
                size += len(file.data or b"")
        with STATE_LOCK:
            is_closed = self.is_closed
            if self._size > _MOST_WAITING:
                self.dropped += 1
                self._overflowed += 1
            elif not is_closed:
                self._waiting.append((call, size))
                self._size += size
            starts = not (self._is_running or is_closed)
            self._is_running |= starts
        if is_closed:
            self._drop(1, "The log is closed.")
        elif starts:
            try:
                threading.Thread(target=self._run, name="tramai-call-log", daemon=False).start()
            except RuntimeError:  # Python is exiting
                self._is_running = False
                self.flush()

    def flush(self) -> None:
        """Write all calls that have ended by now."""
        with self._writing:
            left = len(self._waiting)
            while left > 0:
                with STATE_LOCK:
                    group = [self._waiting.popleft() for _ in range(min(left, GROUP))]
                    self._size -= sum(size for _, size in group)
                left -= len(group)
                self._write([call for call, _ in group])
            with STATE_LOCK:
                overflowed, self._overflowed = self._overflowed, 0
            if overflowed:
                self._tell(overflowed, "Calls ended faster than they could be written.")

    def close(self) -> None:
        with STATE_LOCK:
            self.is_closed = True
        self.flush()
        self._hurry.set()

    def _run(self) -> None:
        while True:
            self._hurry.wait(_INTERVAL)
            self.flush()
            with STATE_LOCK:
                if not self._waiting:
                    self._is_running = False
                    return

    def _write(self, calls: list[CallObservation]) -> None:
        entries: list[Entry] = []
        for call in calls:
            try:
                entries.append(written(call))
            except Exception as error:  # such as metadata whose `repr` fails
                self._drop(1, type(error).__name__)
        try:
            if entries and (no_room := self._tables.add(entries)):
                self._drop(no_room, "There is no room for them. Raise max_bytes.")
        except Exception as error:
            self._drop(len(entries), str(error))

    def _drop(self, count: int, reason: str) -> None:
        with STATE_LOCK:
            self.dropped += count
        self._tell(count, reason)

    def _tell(self, count: int, reason: str) -> None:
        logs.log(logs.WARNING, "call_log.dropped", calls=count, reason=reason)
