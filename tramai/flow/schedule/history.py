"""What a run's events add up to."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tramai.core.usage import NO_USAGE, Usage, total_cost
from tramai.flow.define.arrows import is_last
from tramai.flow.define.outlines import Outline
from tramai.flow.events import STATUS_AFTER, Event

_RESULTS = ("step.completed", "step.answered", "step.failed")


def request_id(event: Event) -> str:
    """A pause's request has the id of its step. A stage may ask several, and each names its own."""
    return str(event.data.get("request", event.step_id))


class History:
    """A resumed run is scheduled from its start again, and finds here all that it need not do twice.

    Unless a comment says otherwise, keys are step ids.
    """

    opening: Event  # after a migration, it describes the new flow

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.status = "new"
        self.ending: Event | None = None
        self.left: list[dict[str, Any]] = []  # the flows that the run has migrated from
        self.stages: dict[str, str] = {}  # each step's path, in the order that they began
        self.results: dict[str, Event] = {}
        self.routes: dict[tuple[str, bool], dict[str, Any]] = {}  # by step, and whether it is an error route
        self.ended: set[str] = set()  # the last steps of their branches, under a flow that was left
        self.given: dict[str, Event] = {}  # an event that has the step's input
        self.requests: dict[str, Event] = {}  # those that wait for an answer, by their own ids
        self.sleeps: dict[str, Event] = {}
        self.times: dict[str, float] = {}  # when a pause or a sleep is over
        self.awaited: dict[str, Event] = {}  # the `step.waiting` of a stage that has asked for approvals
        self.checkpoints: dict[str, list[Any]] = {}  # of stages that have not completed
        self.answers: dict[str, dict[str, bool]] = {}  # to those stages' requests
        self.unfinished: set[str] = set()
        self.failed: dict[str, Event] = {}  # failures that a resume may try again
        self.has_refusal = False  # whether the run last failed on a value that did not fit its type
        self.losses: Counter[str] = Counter()  # how often a stage's owner died while it ran
        self.children: list[dict[str, Any]] = []  # the runs that its steps started
        self.trace: str | None = None  # its first span
        self.notes: list[Any] = []
        self.usage = NO_USAGE
        self.cost: float | None = 0.0
        self.on_event: Callable[[Event], None] = lambda event: None
        self._running: set[str] = set()
        for event in events:
            self.add(event)

    @property
    def is_over(self) -> bool:
        return self.status in ("completed", "cancelled")

    @property
    def deadline(self) -> float | None:
        deadline: float | None = self.opening.data.get("deadline")
        return deadline

    @property
    def due(self) -> float | None:
        """The next time at which a pause times out, a sleep ends or the deadline passes."""
        times = (event.data.get("due") for event in (*self.requests.values(), *self.sleeps.values()))
        return min((time for time in (self.deadline, *times) if time is not None), default=None)

    def is_past_deadline(self, now: float) -> bool:
        return self.deadline is not None and now >= self.deadline

    def is_waiting(self, id: str) -> bool:
        return id in self.requests or id in self.sleeps

    def add(self, event: Event) -> None:
        if event.kind in STATUS_AFTER:
            self._add_to_run(event)
        elif event.kind == "run.migrated":
            self._migrate(event)
        elif event.step_id is not None:
            self._add_to_step(event.step_id, event)
        self.on_event(event)

    def _add_to_run(self, event: Event) -> None:
        if event.kind == "run.resumed" and self.status == "running":
            self.losses.update(self._running)
        self._running.clear()
        self.status = STATUS_AFTER[event.kind]
        self.ending = None if self.status == "running" else event
        self.notes = event.data.get("notes", self.notes)
        self.trace = self.trace or event.data.get("trace")
        if event.kind == "run.started":
            self.opening = event
        elif event.kind == "run.failed":  # what no error route took is tried again by a resume
            standing = set(event.data.get("standing", ()))
            for step, result in list(self.results.items()):
                if result.kind == "step.failed" and (step, True) not in self.routes and step not in standing:
                    self.failed[step] = self.results.pop(step)
            self.has_refusal = event.data["failure"]["code"] in ("invalid_input", "invalid_output")

    def _add_to_step(self, step: str, event: Event) -> None:
        kind, data = event.kind, event.data
        self.stages.setdefault(step, event.stage or "")
        if kind == "route.taken":
            self.routes[step, "handles" in data] = data
        elif kind == "step.started":
            self.unfinished.add(step)
            self._running.add(step)
            self.failed.pop(step, None)
            self.awaited.pop(step, None)
            if "input" in data or "value" in data:
                self.given.setdefault(step, event)
        elif kind == "step.checkpoint":
            self.checkpoints.setdefault(step, []).append(data)
        elif kind == "step.paused" and "request" in data:
            self.requests[data["request"]] = event
        elif kind == "step.answered" and "request" in data:
            self.requests.pop(data["request"], None)
            self.answers.setdefault(step, {})[data["request"]] = data["output"]
        elif kind in _RESULTS:
            self._add_result(step, event)
        elif kind in ("step.paused", "step.sleeping"):
            (self.requests if kind == "step.paused" else self.sleeps)[step] = self.given[step] = event
            if "due" in data:
                self.times[step] = data["due"]
        elif kind == "step.waiting":
            self.awaited[step] = event
            self.unfinished.discard(step)
            self._running.discard(step)
        elif kind == "step.stopped":
            self._running.discard(step)
        elif kind == "child.started":
            self.children.append(data)
        if "usage" in data and kind.startswith("step."):
            self.usage += Usage(**data["usage"])
            self.cost = total_cost([self.cost, data["cost"]])

    def _add_result(self, step: str, event: Event) -> None:
        self.results[step], was_pause = event, step in self.requests
        self._running.discard(step)
        for waiting in (self.requests, self.sleeps, self.times, self.awaited, self.failed, self.losses):
            if step in waiting:
                del waiting[step]
        if event.kind != "step.failed":
            self.unfinished.discard(step)
            self.checkpoints.pop(step, None)
            return
        code = event.data["failure"]["code"]
        if code != "outcome_unknown":
            self.unfinished.discard(step)
        if code == "invalid_input":
            self.given.pop(step, None)
        if was_pause:
            return

        def is_moot(each: Event) -> bool:  # what a failed stage or sub-flow was waiting for
            return f"{each.step_id}/".startswith(f"{step}/")

        self.requests = {id: each for id, each in self.requests.items() if not is_moot(each)}
        self.sleeps = {id: each for id, each in self.sleeps.items() if not is_moot(each)}

    def _migrate(self, event: Event) -> None:
        """Keep what the old flow decided, in terms of the new one."""
        old, new = Outline(self.opening.data["graph"]), Outline(event.data["graph"])
        for (step, is_error), record in self.routes.items():
            route = old.routes[self.stages[step]][record["route"]]
            position = new.position_of(self.stages[step], route)
            self.routes[step, is_error] = {"uses": route["uses"], **record, "route": position}
        self.ended |= {
            step
            for step, result in self.results.items()
            if result.kind != "step.failed" and is_last(old.routes[self.stages[step]])
        }
        self.left.append(self.opening.data)
        self.opening = replace(self.opening, data=self.opening.data | event.data)
