"""The `StageContext` of a step that is really running."""

from collections.abc import Callable
from functools import cached_property
from types import MappingProxyType
from typing import Any

from tramai.core.errors import ConfigurationError
from tramai.flow.context import StageContext
from tramai.flow.define.graph import Graph
from tramai.flow.schedule.step import Step
from tramai.flow.values import Json, as_json, copied, exact_json
from tramai.flow.values.appends import NEW, Original


class StepContext(StageContext):
    """Copies each value when it is first read, so that a step pays only for what it uses.

    `tell` takes the kind and the data of an event. Without it the context is read-only, for route functions.
    """

    def __init__(
        self,
        graph: Graph,
        step: Step,
        tell: Callable[[str, dict[str, Json]], None] | None = None,
        feedback: str | None = None,
        attempt: int = 1,
    ) -> None:
        self._graph, self._step, self._tell = graph, step, tell
        self.feedback, self.attempt, self.visit = feedback, attempt, step.visit
        self.run_id, self.step_id, self.session_id = step.run_id, step.id, step.session_id

    @cached_property
    def input(self) -> Any:
        return self._graph.input.load(self._step.flow_input)

    @cached_property
    def received(self) -> Any:
        codec = self._graph.vertices[self._step.received_by].input
        try:
            return codec.load(self._step.received)
        except ValueError:  # the handler of an `invalid_input` gets the data that did not fit
            return copied(self._step.received)

    @cached_property
    def notes(self) -> Any:  # type: ignore[override]
        return copied(self._step.notes)

    @cached_property
    def session(self) -> Any:  # type: ignore[override]
        session = {key: original.copy() for key, original in self._originals.items()}
        return session if self._tell else MappingProxyType(session)

    @cached_property
    def _originals(self) -> dict[str, Original]:
        return {key: Original(value) for key, value in self._step.session.items()}

    def say(self, text: str) -> None:
        if self._tell is None:
            raise ConfigurationError("A route function must be pure. Say this in a stage.")
        self._tell("message", {"text": str(text).encode(errors="replace").decode()})

    def emit(self, data: Any) -> None:
        if self._tell is None:
            raise ConfigurationError("A route function must be pure. Emit this in a stage.")
        self._tell("emitted", {"data": as_json(data), "attempt": self.attempt})

    def session_changes(self) -> dict[str, Json]:
        """The `changed` and `removed` keys, if there are any."""
        if "session" not in vars(self):
            return {}
        before, after = self._originals, dict(self.session)
        changed: dict[str, Json] = {}
        for key, value in after.items():
            kept = before[key].kept_in(value) if key in before else NEW
            if kept is NEW:
                changed |= exact_json({key: value}, "The session")
            elif kept is not before[key].value:
                changed[key] = kept
        removed = [key for key in before if key not in after]
        return {"changed": changed, "removed": removed} if changed or removed else {}
