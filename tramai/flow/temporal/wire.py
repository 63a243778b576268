"""What passes through Temporal. Open runs depend on all of it, so a change needs a new `VERSION`.

Payloads are JSON as bytes: their size is then known, and Temporal's own converter would sort keys.

A step's events are its activity's result. The workflow's own events, and large values that steps refer
to, are lines of a log. Every activity's first argument, and the workflow's result, is the log's next piece.

Version 2 adds decisions: what `send`, `each` and `remember` gave. A replay sees results but no arguments,
so they are the results of a local activity, in pieces. The log and the steps then refer to them by name.
A workflow of version 1 goes on as it began, since a replay must start the same activities.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from tramai.core.errors import StoreError
from tramai.core.protocols.memory import scoped
from tramai.flow.events import Event, encode
from tramai.flow.values import Json

VERSION = 2

WORKFLOW, RESUME, CANCEL = "tramai.flow", "tramai.resume", "tramai.cancel"
ANSWER, CHECKPOINT = "tramai.answer", "tramai.checkpoint"
DECIDE, CANCEL_CHILDREN = "tramai.decide", "tramai.cancel_children"
OPEN, STEP, SAVE, RECORD = "tramai.open", "tramai.step", "tramai.save", "tramai.record"
UNATTENDED = "unattended"  # in an event that begins a stretch which no caller waits for
SHOWN = "shown"  # in an answer to version 1: the data of its request

MAX_PAYLOAD = 1_500_000  # of Temporal's 2 MB, with room for a codec
_MAX_MARKS = 400_000  # beside that
SHORT = 100  # a value of no more bytes is never referred to by name
_MAX_ID = 200  # SQL stores keep 255
_VALUE = b"\x01"  # JSON never has this byte
WHOLE, MORE, LAST = b"=", b"+", b"."  # the first byte of a piece of decisions. An empty piece starts over.


def short_id(id: str) -> str:
    return id if len(id.encode()) <= _MAX_ID else f"{id[:30]}~{hashlib.sha256(id.encode()).hexdigest()}"


def workflow_id(prefix: str, namespace: str | None, run_id: str) -> str:
    return short_id(prefix + scoped(namespace, run_id))


def marks_size(events: Iterable[Event]) -> int:
    return sum(len(to_json(event.data["marks"])) for event in events if "marks" in event.data)


def size_problem(what: str, payload: bytes, events: Iterable[Event] = ()) -> str | None:
    """The marks of the `events` in `payload` do not count, as the user did not put them there."""
    if len(payload) - min(marks_size(events), _MAX_MARKS) <= MAX_PAYLOAD:
        return None
    return (
        f"{what}: {len(payload):,} bytes of JSON is over the limit of {MAX_PAYLOAD:,} on Temporal. "
        "Keep large data elsewhere, and pass its name."
    )


def read_start(payload: bytes) -> dict[str, Any]:
    """The workflow's input: `namespace`, `run_id` and `opening`, which lacks the stored session."""
    start = from_json(payload)
    if start["version"] not in (1, VERSION):
        raise StoreError(
            f"The run has version {start['version']!r}, and this release reads {VERSION}. Upgrade tramai."
        )
    return {**start, "opening": Event(**start["opening"])}


def event_lines(events: Iterable[Event]) -> bytes:
    return b"".join(encode(event) + b"\n" for event in events)


def name_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:32]


def decided_values(decisions: Mapping[str, Json]) -> Iterator[tuple[str, bytes]]:
    """The values in decisions, and a map's items, that may be referred to by name."""
    for decision in decisions.values():
        items = decision["sent"] if decision.get("each") else ()
        for value in (decision.get("sent"), decision.get("notes"), *items):
            if len(text := to_json(value)) > SHORT:
                yield name_of(text), text


def value_line(name: str, text: bytes) -> bytes:
    return _VALUE + to_json(name) + _VALUE + text + b"\n"


def events_in(lines: bytes, values: Mapping[str, bytes] | None = None) -> list[Event]:
    """`values` has those that the log's events refer to."""
    events = []
    for fields in (from_json(line) for line in lines.splitlines() if not line.startswith(_VALUE)):
        for key, name in fields.pop("named", {}).items():
            fields["data"][key] = from_json((values or {})[name])
        events.append(Event(**fields))
    return events


def values_in(lines: bytes) -> Iterator[tuple[str, bytes]]:
    """`lines` may begin in the middle of one."""
    for line in lines.splitlines():
        if line.startswith(_VALUE) and line.count(_VALUE) == 2:
            _, name, text = line.split(_VALUE)
            yield from_json(name), text
