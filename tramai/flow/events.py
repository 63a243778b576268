"""What happens in a run. The same events are its checkpoint, its recording and its live feed.

run.started     flow, version, fingerprint, signature, graph, spec, input, session, session_id, recording;
                perhaps deadline, metadata, parent, trace
run.migrated    flow, version, fingerprint, signature, graph, spec
run.resumed     force
run.completed   output, notes
run.failed      failure, standing (other failed steps that a resume does not try again), notes
run.paused      requests (their ids), notes; perhaps due
run.cancelled   reason, notes
step.started    input (from "replay")
step.completed  output, changed and removed (session keys), notes (of a sub-flow), attempts, usage, cost
step.failed     failure, attempts, usage, cost; at "forensic", output and traceback
step.retried    attempt, failure (recorded from "replay"); at "forensic", output and traceback
step.stopped    usage, cost: the step was cancelled
step.checkpoint version, and a change to the stage's recorded calls: see `execute.checkpoints.log`
step.waiting    requests (approvals, each with id, value and round), usage, cost
step.paused     value; perhaps due. For an approval, request (its id)
step.sleeping   value, due
step.answered   output; for an approval, request; by_changed_flow, if that flow validated it and not the run's
route.taken     route (its position among its source's), to, join, sent (a list if each), notes, handles (a
                failure's code), failure (of the step's other routes)
child.started   run_id, namespace: a run that the step started
emitted         data, attempt (never recorded)
message         text, from a stage to the user
model.called    (from "replay") attempt, service, method, route, messages, reply, tools, usage, cost,
                started_at, duration, cached, error, requests (with settings); at "forensic", failures

A step's event with `usage` has `models` (tokens and cost by route) and perhaps `failed_tools` too.
An event with an input, an output, a value or what was sent may have its `marks` too: see `values.marks`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

from tramai.core.pickles import set_state

Recording = Literal["off", "events", "replay", "forensic"]
RECORDINGS = ("off", "events", "replay", "forensic")
DETAILED = ("replay", "forensic")

_END_OF_9999 = 253_402_300_799

STATUS_AFTER = {
    "run.started": "running",
    "run.resumed": "running",
    "run.completed": "completed",
    "run.failed": "failed",
    "run.paused": "paused",
    "run.cancelled": "cancelled",
}


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened in a run.

    Attributes:
        kind: Such as "step.completed". The manual's page on flows lists the kinds, with their `data`.
        time: In seconds since 1970.
        step_id: The step, such as "draft#1", or `None` for an event of the whole run.
        stage: The step's name. Inside a sub-flow, a path such as "legal/check".
        data: The details, as JSON data.
        run_id: The run.
        sequence: Its place in the journal, from 1, or `None` if it is not journalled.
    """

    kind: str
    time: float
    step_id: str | None = None
    stage: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    run_id: str | None = field(default=None, compare=False)
    sequence: int | None = field(default=None, compare=False)

    __setstate__ = set_state


def showable(due: float) -> float:
    """A time that has a date. A user may say "never" with a timeout that ends after the year 9999."""
    return min(due, _END_OF_9999)


def is_recorded(event: Event, recording: str) -> bool:
    return recording != "off" and (event.kind != "step.retried" or recording in DETAILED)


def failed_tools(tools: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names of those that went wrong, among the `tools` of a `model.called`."""
    return [tool["tool"] for tool in tools if tool["outcome"] not in ("ok", "reused", "denied")]


def fields_of(event: Event) -> dict[str, Any]:
    """What is stored of an event. Its `run_id` and `sequence` follow from where it is stored."""
    return {
        "kind": event.kind,
        "time": event.time,
        "step_id": event.step_id,
        "stage": event.stage,
        "data": event.data,
    }


def encode(event: Event) -> bytes:
    return to_json(fields_of(event))
