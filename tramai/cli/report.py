"""What the command tells: results as JSON, progress as lines on stderr, and an exit code."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any

from tramai.flow import Event, Journal
from tramai.flow.events import showable
from tramai.flow.schedule.history import History, request_id

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ENDINGS = {"completed": "output", "failed": "failure", "cancelled": "reason"}


class Exit(IntEnum):
    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    CANCELLED = 4
    BUSY = 5
    STORE = 6
    NO_ANSWER = 7
    INTERRUPTED = 130


def say(line: str) -> None:
    """A model's text must not steer the terminal."""
    print(_CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", line), file=sys.stderr, flush=True)


def show_progress(event: Event) -> None:
    if event.kind == "message":
        say(event.data["text"])
    elif event.kind.startswith("step.") and event.kind != "step.checkpoint":
        failure = event.data.get("failure")
        cause = f": {failure['message']}" if failure else ""
        say(f"[{event.step_id}] {event.kind.removeprefix('step.')}{cause}")


def as_text(data: Any) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def as_line(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False) + "\n"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(showable(seconds), UTC).isoformat(timespec="seconds")


def outcome(journal: Journal, answers: Iterable[Event] = ()) -> dict[str, Any]:
    """`answers` are stored and not yet taken up. Their requests are open no more."""
    history, answered = History(journal.events), set(map(request_id, answers))
    report = {"run_id": journal.run_id, "flow": history.opening.data["flow"], "status": history.status}
    if history.ending is not None and history.status in _ENDINGS:
        report[_ENDINGS[history.status]] = history.ending.data[_ENDINGS[history.status]]
    elif history.status == "paused":
        report["requests"] = [
            {"id": id, "stage": event.stage, "value": event.data["value"]}
            for id, event in history.requests.items()
            if id not in answered
        ]
        report["due"] = history.due and timestamp(history.due)
    return report | {"notes": history.notes, "usage": asdict(history.usage), "cost": history.cost}


def details(journal: Journal, answers: Iterable[Event]) -> dict[str, Any]:
    first, last = journal.events[0], journal.events[-1]
    return outcome(journal, answers) | {
        "started": timestamp(first.time),
        "updated": timestamp(last.time),
        "session_id": first.data["session_id"],
        "input": first.data["input"],
        "outputs": journal.outputs,
    }
