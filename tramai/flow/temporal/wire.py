"""What passes through Temporal. Open runs depend on all of it, so a change needs a new `VERSION`.

Payloads are JSON as bytes: their size is then known, and Temporal's own converter would sort keys.

A step's events are its activity's result. The workflow's own events, and large values that steps refer
to, are lines of a log. Every activity's first argument, and the workflow's result, is the log's next piece.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json, to_json

from tramai.core.errors import StoreError
from tramai.flow.events import Event, encode

VERSION = 1

WORKFLOW, RESUME, CANCEL = "tramai.flow", "tramai.resume", "tramai.cancel"
OPEN, STEP, SAVE, RECORD = "tramai.open", "tramai.step", "tramai.save", "tramai.record"

MAX_PAYLOAD = 1_500_000  # of Temporal's 2 MB, with room for a codec
_MAX_ID = 200  # SQL stores keep 255
_VALUE = b"\x01"  # JSON never has this byte


def short_id(id: str) -> str:
    return id if len(id.encode()) <= _MAX_ID else f"{id[:30]}~{hashlib.sha256(id.encode()).hexdigest()}"


def size_problem(what: str, payload: bytes) -> str | None:
    if len(payload) <= MAX_PAYLOAD:
        return None
    return (
        f"{what}: {len(payload):,} bytes of JSON is over the limit of {MAX_PAYLOAD:,} on Temporal. "
        "Keep large data elsewhere, and pass its name."
    )


def read_start(payload: bytes) -> dict[str, Any]:
    """The workflow's input: `namespace`, `run_id` and `opening`, which lacks the stored session."""
    start = from_json(payload)
    if start["version"] != VERSION:
        raise StoreError(
            f"The run has version {start['version']!r}, and this release reads {VERSION}. Upgrade tramai."
        )
    return {**start, "opening": Event(**start["opening"])}


def event_lines(events: Iterable[Event]) -> bytes:
    return b"".join(encode(event) + b"\n" for event in events)


def value_line(name: str, text: bytes) -> bytes:
    return _VALUE + to_json(name) + _VALUE + text + b"\n"


def events_in(lines: bytes) -> list[Event]:
    return [Event(**from_json(line)) for line in lines.splitlines() if not line.startswith(_VALUE)]


def values_in(lines: bytes) -> Iterator[tuple[str, bytes]]:
    """`lines` may begin in the middle of one."""
    for line in lines.splitlines():
        if line.startswith(_VALUE) and line.count(_VALUE) == 2:
            _, name, text = line.split(_VALUE)
            yield from_json(name), text
