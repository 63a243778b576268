"""What a run's events add up to."""

from collections.abc import Callable, Iterable
from typing import Any

from tramai.core.usage import NO_USAGE, Usage, total_cost
from tramai.flow.events import STATUS_AFTER, Event


class History:
    """A resumed run is scheduled from its start again, and finds here all that it need not do twice."""

    opening: Event

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.status = "new"
        self.ending: Event | None = None
        self.results: dict[str, Event] = {}
        self.routes: dict[tuple[str, bool], dict[str, Any]] = {}  # by step, and whether it is an error route
        self.requests: dict[str, Event] = {}  # pauses that wait for an answer
        self.unfinished: set[str] = set()
        self.notes: list[Any] = []
        self.usage = NO_USAGE
        self.cost: float | None = 0.0
        self.on_event: Callable[[Event], None] = lambda event: None
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        if event.kind in STATUS_AFTER:
            self._add_to_run(event)
        elif event.step_id is not None:
            self._add_to_step(event.step_id, event)
        self.on_event(event)

    def _add_to_run(self, event: Event) -> None:
        self.status = STATUS_AFTER[event.kind]
        self.ending = None if self.status == "running" else event
        self.notes = event.data.get("notes", self.notes)
        if event.kind == "run.started":
            self.opening = event
        elif event.kind == "run.failed":  # what no error route took is tried again by a resume
            standing = set(event.data.get("standing", ()))
            self.results = {
                step: result
                for step, result in self.results.items()
                if result.kind != "step.failed" or (step, True) in self.routes or step in standing
            }

    def _add_to_step(self, step: str, event: Event) -> None:
        kind, data = event.kind, event.data
        if kind == "step.started":
            self.unfinished.add(step)
        elif kind == "route.taken":
            self.routes[step, "handles" in data] = data
        elif kind == "step.paused":
            self.requests[step] = event
        elif kind in ("step.completed", "step.answered", "step.failed"):
            self.results[step] = event
            self.requests.pop(step, None)
            if kind != "step.failed" or data["failure"]["code"] != "outcome_unknown":
                self.unfinished.discard(step)
            if kind == "step.failed" and self.requests:  # a failed sub-flow's questions are moot
                self.requests = {
                    id: each for id, each in self.requests.items() if not id.startswith(f"{step}/")
                }
        if "usage" in data and kind.startswith("step."):
            self.usage += Usage(**data["usage"])
            self.cost = total_cost([self.cost, data["cost"]])
