"""A run's events as every store keeps them: a line of JSON each."""

from collections.abc import Iterable
from functools import cached_property

from pydantic_core import from_json

from tramai.flow.events import Event, fields_of
from tramai.flow.journal import check, damaged, read_event
from tramai.flow.stores.packing import Packer, Values
from tramai.flow.values import copied

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


class Records:
    """What has been read of one run. A store can bring it up to date, and reads only what is new.

    The events share their large values. `own_copy` makes one that a user may have.
    """

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.events: list[Event] = []
        self.status: str | None = None
        self.count = 0  # of the events that were read or written
        # The sequence number at which each request was last asked. One that timed out can be asked again.
        self.askings: dict[str, int] = {}
        self.stored_answers: dict[int, bytes] = {}  # by asking
        self.position = self.checksum = 0  # how far the store has read
        self._values = Values()

    @property
    def answers(self) -> list[Event]:
        """The stored `step.answered` events. The journal may have taken some of them up already."""
        latest = set(self.askings.values())
        try:
            return [read_event(from_json(text)) for at, text in self.stored_answers.items() if at in latest]
        except _UNREADABLE:
            raise damaged(self.run_id) from None

    def read(self, lines: Iterable[bytes]) -> None:
        is_first = not self.events
        try:
            for line in lines:
                record = from_json(line)
                if "values" in record:
                    record["data"] = self._values.unpack(record["data"], record.pop("values"))
                event = read_event(record)
                self.events.append(placed(event, self.run_id, self._count_in(event)))
        except _UNREADABLE:
            raise damaged(self.run_id) from None
        if is_first:
            check(self.run_id, self.events)

    def write(self, event: Event) -> tuple[int, bytes]:
        """The event's sequence number, and its line."""
        line = self._packer.pack(fields_of(event))
        return self._count_in(event), line

    @cached_property
    def _packer(self) -> Packer:
        return Packer(self._values)

    def _count_in(self, event: Event) -> int:
        self.count += 1
        if event.kind == "step.paused":
            self.askings[str(event.data.get("request", event.step_id))] = self.count
        return self.count


def placed(event: Event, run_id: str, sequence: int | None) -> Event:
    return Event(event.kind, event.time, event.step_id, event.stage, event.data, run_id, sequence)


def own_copy(event: Event) -> Event:
    data = copied(event.data)
    return Event(event.kind, event.time, event.step_id, event.stage, data, event.run_id, event.sequence)
