"""A run's events, gathered by step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tramai.core.usage import total_cost
from tramai.flow.events import Event, failed_tools
from tramai.flow.replay.timeline import Moment, Timeline
from tramai.flow.schedule.history import History
from tramai.flow.values import Json

_FEW, _MANY = 4, 12
_OUTCOMES = {
    "step.completed": "completed",
    "step.answered": "answered",
    "step.failed": "failed",
    "step.stopped": "stopped",
    "step.waiting": "waiting",
}


@dataclass(slots=True)
class Span:
    """One go at a step. A resume gives a failed or interrupted step another."""

    start: Moment
    end: Moment
    status: str = "unfinished"


@dataclass(slots=True, eq=False)
class StepRecord:
    id: str
    stage: str
    number: int
    events: list[Event] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    route: Json = None
    fault: Json = None  # a failure that came after its output, such as `no_route`
    owner: "StepRecord | None" = None  # the sub-flow that it is in, or the step that forked it
    branch: int | None = None
    branches: set[int] = field(default_factory=set)  # of its own fork, that began
    inner: list["StepRecord"] = field(default_factory=list)  # a sub-flow's steps, then its fork's
    depth: int = 0
    tokens: int = 0
    cost: float | None = 0.0

    @property
    def name(self) -> str:
        return self.stage.rpartition("/")[2]

    @property
    def status(self) -> str:
        return self.spans[-1].status

    @property
    def attempts(self) -> int:
        counted = sum(event.data.get("attempts", 0) for event in self.events)
        return max(counted, sum(span.status != "waiting" for span in self.spans))

    @property
    def verdict(self) -> str:
        return "failed" if self.fault else self.status

    @property
    def is_pause(self) -> bool:
        """Or a sleep. A stage that asks for approval is neither."""
        waits = ("step.paused", "step.sleeping")
        return any(event.kind in waits and "request" not in event.data for event in self.events)

    @property
    def failure(self) -> Json:
        """Its own. A sub-flow only passes on that of a step inside it."""
        if self.fault or self.status != "failed":
            return self.fault
        failure = next(each.data["failure"] for each in reversed(self.events) if each.kind == "step.failed")
        return None if self.inner and failure["step_id"].startswith(f"{self.id}/") else failure

    @property
    def failed_tools(self) -> list[str]:
        names = [name for event in self.events for name in event.data.get("failed_tools", ())]
        calls = [event.data for event in self.events if event.kind == "model.called"]
        return list(dict.fromkeys(names + [name for call in calls for name in failed_tools(call["tools"])]))

    def seconds(self, timeline: Timeline) -> float:
        """How long a pause waited, or any other step ran."""
        if self.is_pause:
            return self.spans[-1].end.time - self.spans[0].start.time
        return sum(timeline.worked(span.end) - timeline.worked(span.start) for span in self.spans)

    def sub_flows(self) -> list["StepRecord"]:
        """Those that it is inside."""
        found, step = [], self
        while step.owner is not None:
            if step.branch is None:
                found.append(step.owner)
            step = step.owner
        return found


def gather(events: Sequence[Event], history: History, timeline: Timeline) -> list[StepRecord]:
    """In reading order: after a step come its sub-flow's steps, then its branches, one after another."""
    steps: dict[str, StepRecord] = {}
    blamed: StepRecord | None = None
    for event, moment in zip(events, timeline.moments, strict=True):
        if event.step_id is not None:
            if event.step_id not in steps:
                steps[event.step_id] = _new(event.step_id, event.stage or "", steps)
            _add(steps[event.step_id], event, moment, timeline)
        named = steps.get(event.data["failure"]["step_id"]) if "failure" in event.data else None
        if named is not None and named.status in ("completed", "answered"):
            named.fault = event.data["failure"]
        if event.kind == "run.failed":
            blamed = named
        elif event.kind == "run.resumed" and blamed is not None:  # its route is tried again
            blamed.fault, blamed = None, None
    open = [] if history.is_over else [*history.requests.values(), *history.sleeps.values()]
    waiting = [steps[event.step_id or ""] for event in open]
    waits = {step for each in waiting for step in (each, *each.sub_flows())}
    for step in steps.values():
        if step.route is not None:  # in terms of the flow that the run has now
            step.route = history.routes.get((step.id, "handles" in step.route), step.route)
        if step.status in ("unfinished", "waiting"):
            _settle(step, step in waits, history.status, timeline)

    ordered, pending = [], [step for step in reversed(steps.values()) if step.owner is None]
    while pending:
        ordered.append(step := pending.pop())
        pending += sorted(step.inner, key=lambda each: -1 if each.branch is None else each.branch)[::-1]
    return ordered


def _new(id: str, stage: str, steps: dict[str, StepRecord]) -> StepRecord:
    """An id is "stage#visit", after "owner/" in a sub-flow and after "owner/index/" in a branch."""
    step, prefix = StepRecord(id, stage, len(steps)), id.rpartition("/")[0]
    forker, _, index = prefix.rpartition("/")
    if prefix:
        step.owner = owner = steps[forker if index.isdigit() else prefix]
        step.depth = owner.depth + 1
        owner.inner.append(step)
        if index.isdigit():
            step.branch = int(index)
            owner.branches.add(step.branch)
    return step


def _add(step: StepRecord, event: Event, moment: Moment, timeline: Timeline) -> None:
    kind, data = event.kind, event.data
    step.events.append(event)
    if "request" in data:  # an approval, which is asked and answered between two spans
        return
    is_open = bool(step.spans) and step.status == "unfinished"
    was_lost = kind == "step.started" or data.get("failure", {}).get("code") == "outcome_unknown"
    if is_open and was_lost and not step.inner:
        cut = step.spans[-1]
        cut.status, cut.end, is_open = "interrupted", timeline.end_of(cut.end.stretch), False
    if kind == "route.taken":
        step.route, step.fault = data, None
        if not step.spans:  # START
            step.spans.append(Span(moment, moment, "completed"))
        if "handles" in data and step.status != "failed":
            step.fault = data.get("failure") or {"code": data["handles"], "message": ""}
        return
    if not is_open:
        step.spans.append(Span(moment, moment))
    step.spans[-1].end, step.spans[-1].status = moment, _OUTCOMES.get(kind, "unfinished")
    if kind.startswith("step.") and "usage" in data:
        for each in (step, *step.sub_flows()):
            each.tokens += data["usage"]["input_tokens"] + data["usage"]["output_tokens"]
            each.cost = total_cost([each.cost, data["cost"]])


def _settle(step: StepRecord, waits: bool, run_status: str, timeline: Timeline) -> None:
    """Say what became of a step that has no ending of its own. Its sub-flows are settled before it."""
    span, last = step.spans[-1], timeline.end_of(-1)
    over = [each.spans[-1].end for each in step.sub_flows() if each.status not in ("unfinished", "waiting")]
    is_work = not step.inner and not step.is_pause
    if waits:
        span.status, span.end = "waiting", last
    elif is_work and span.end.stretch < last.stretch:
        span.status, span.end = "interrupted", timeline.end_of(span.end.stretch)
    elif over or run_status != "running":
        span.status, span.end = "stopped", max(span.end, over[0] if over else last)
    else:
        span.end = last


def folded(steps: Sequence[StepRecord]) -> list[list[StepRecord]]:
    """Of many visits that went alike, the first few and the last get a row each, as does each failure."""
    kinds = [(step.stage, step.verdict, step.attempts > 1) for step in steps]
    totals, seen = Counter(kinds), Counter[object]()
    rows: list[list[StepRecord]] = []
    folding = False
    for step, kind in zip(steps, kinds, strict=True):
        seen[kind] += 1
        folds = totals[kind] > _MANY and _FEW < seen[kind] < totals[kind]
        folds = folds and step.verdict != "failed" and not step.failed_tools
        if folds and folding:
            rows[-1].append(step)
        else:
            rows.append([step])
        folding = folds
    return rows
