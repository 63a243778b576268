"""Starts the workflow's activities, and sends its log along with them, within Temporal's limits."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic_core import to_json
from temporalio import workflow

from tramai.flow.events import Event, fields_of
from tramai.flow.temporal import wire
from tramai.flow.values import Json

_INLINE = 2_000  # a larger value is logged once, and then named
_MAX_COPIED = 2_000_000
PIECE = 400_000
_MAX_PENDING_BYTES = 2_000_000  # all that one workflow task starts must fit a message of 4 MB
_VALUES = ("input", "value", "output", "sent", "notes")  # in an event's data

Handle = workflow.ActivityHandle[bytes]


class Outbox:
    """`spare_events` and `spare_bytes` are what version 1 would not have put in the history."""

    def __init__(self, version: int) -> None:
        self._names_by_content = version > 1
        self.known: set[str] = set()  # the names of the values that the history has
        self.spare_events = self.spare_bytes = 0
        self.is_awaited = False  # whether somebody outside waits for what is in the log
        self._log = bytearray()  # what is not sent yet
        self._names: dict[int, tuple[str, Json]] = {}  # by identity, so each value is kept alive
        self._pending = self._pending_bytes = self._copied = 0

    @property
    def unsent(self) -> int:
        return len(self._log) + self._pending_bytes

    def add(self, event: Event) -> None:
        fields = fields_of(event)
        texts = {key: to_json(event.data[key]) for key in _VALUES if self.known and key in event.data}
        names = {key: wire.name_of(text) for key, text in texts.items() if len(text) > wire.SHORT}
        if named := {key: name for key, name in names.items() if name in self.known}:
            fields |= {"data": event.data | dict.fromkeys(named), "named": named}
        self._log += to_json(fields) + b"\n"

    def pack(self, owner: str, fields: Mapping[str, Json]) -> bytes:
        """An activity's argument: its small fields, and the names of the others."""
        inline, named = {}, {}
        for field, value in fields.items():
            if id(value) not in self._names:
                if len(text := to_json(value)) <= _INLINE and self._may_copy(text):
                    inline[field] = value
                    continue
                name = wire.name_of(text) if self._names_by_content else f"{owner} {field}"
                self._names[id(value)] = name, value
                if name not in self.known:
                    self._log += wire.value_line(name, text)
                if self._names_by_content:
                    self.known.add(name)
            named[field] = self._names[id(value)][0]
        return to_json({"inline": inline, "named": named})

    def _may_copy(self, text: bytes) -> bool:
        """A step with its input in hand need not look for it, but a decision has that input already."""
        if len(text) <= wire.SHORT or wire.name_of(text) not in self.known:
            return True
        self._copied += len(text)
        return self._copied <= _MAX_COPIED

    async def start(self, activity: str, argument: bytes, *more: bytes, **options: Any) -> Handle:
        """Once this returns, all of the log is on its way."""
        await self._make_room()
        self.is_awaited = False
        return self._start(activity, argument, *more, **options)

    async def flush(self, id: str | None = None) -> Handle:
        await self._make_room()
        self.is_awaited = False
        return self._record(activity_id=id)

    async def close(self) -> bytes:
        """The last piece of the log."""
        await self._make_room()
        await workflow.wait_condition(lambda: not self._pending)
        return bytes(self._log)

    async def _make_room(self) -> None:
        """Until an activity may start, and what is left of the log fits in it."""
        while not self._has_room() or len(self._log) > PIECE:
            if self._has_room():
                self._record()
            else:
                await workflow.wait_condition(self._has_room)

    def _has_room(self) -> bool:
        return self._pending_bytes < _MAX_PENDING_BYTES

    def _record(self, **options: Any) -> Handle:
        return self._start(wire.RECORD, b"", start_to_close_timeout=timedelta(seconds=10), **options)

    def _start(self, activity: str, argument: bytes, *more: bytes, **options: Any) -> Handle:
        piece = bytes(self._log[:PIECE])
        del self._log[:PIECE]
        size = len(piece) + len(argument) + (sum(map(len, more)) if self._names_by_content else 0)

        def done(_: object) -> None:
            self._pending -= 1
            self._pending_bytes -= size

        handle = workflow.start_activity(
            activity, args=[piece, argument, *more], result_type=bytes, **options
        )
        self._pending += 1
        self._pending_bytes += size
        handle.add_done_callback(done)
        return handle
