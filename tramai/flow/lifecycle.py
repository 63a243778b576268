"""The rules for starting, resuming and reporting a run, which every runner follows. There is no I/O here."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tramai.core.checks import described, suggest
from tramai.core.errors import ConfigurationError
from tramai.flow.define.graph import Graph
from tramai.flow.deploys import answer_codec, check_same_flow, identity
from tramai.flow.events import RECORDINGS, Event
from tramai.flow.results import (
    Cancelled,
    Completed,
    Failed,
    Failure,
    Paused,
    PauseRequest,
    RunError,
    RunResult,
)
from tramai.flow.schedule.history import History
from tramai.flow.schedule.waits import is_due
from tramai.flow.stores.base import STATUSES, RunKey
from tramai.flow.values import Json, copied, exact_json, restored, stored
from tramai.flow.values.marks import as_set
from tramai.service.options import CURRENT

_MAX_ID = 500


def checked_id(name: str, id: object) -> str:
    if not isinstance(id, str) or not 0 < len(id) <= _MAX_ID or not id.isprintable():
        raise ConfigurationError(
            f"{name} must be a printable str of 1 to {_MAX_ID} characters, not {id!r:.80}."
        )
    return id


def run_key(run_id: str) -> RunKey:
    """The run of that id in the current namespace."""
    return RunKey(CURRENT.get().namespace, checked_id("run_id", run_id))


def new_run_id(given: str | None) -> str:
    return uuid.uuid4().hex if given is None else checked_id("run_id", given)


def check_session_store(sessions: object) -> None:
    if sessions is not None and not (hasattr(sessions, "load") and hasattr(sessions, "save")):
        raise ConfigurationError(
            "sessions must be a store with load, save and clear, such as SqliteSessionStore(path) or "
            f"PostgresSessionStore(url), not {described(sessions)}."
        )


def checked_recording(recording: str) -> str:
    if recording not in RECORDINGS:
        raise ConfigurationError(f"recording cannot be {recording!r}. {suggest(str(recording), RECORDINGS)}")
    return recording


def check_status(status: str | None) -> None:
    if status is not None and status not in STATUSES:
        raise ConfigurationError(f"status cannot be {status!r}. {suggest(str(status), STATUSES)}")


def check_request_id(id: object) -> None:
    if not isinstance(id, str):
        raise RunError(f"request_id must be a request's id, as in request.id, not {described(id)}.")


@dataclass(frozen=True, kw_only=True)
class Resumption:
    """What a caller asks of a run that exists."""

    answers: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str, Any] = field(default_factory=dict)
    force: bool = False
    migrate: bool = False
    retry: bool = True  # whether a run that failed is tried again
    recovering: bool = False  # whether a worker asks, and not a person


def checked_answers(answers: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return _by_id(
        answers, "answers must have each request's id as a key, as in answers={request.id: answer}."
    )


def checked_outputs(outputs: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return _by_id(
        outputs, "outputs must have each step's id as a key, as in outputs={failure.step_id: value}."
    )


def _by_id(values: Mapping[str, Any] | None, rule: str) -> Mapping[str, Any]:
    if values is not None and not (isinstance(values, Mapping) and all(isinstance(id, str) for id in values)):
        raise RunError(rule)
    return values or {}


def _checked_json(name: str, given: Mapping[str, Any] | None) -> dict[str, Json]:
    try:
        values = dict(given or {})
    except (ValueError, TypeError):
        raise ConfigurationError(
            f"{name} must be a dictionary of JSON data, not {described(given)}."
        ) from None
    try:
        return dict(exact_json(values, name))
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def read_input(graph: Graph, run_id: str, input: Any) -> Json | Failed:
    """The input as JSON, or the result of a run that never began."""
    try:
        return graph.input.dump(input)
    except ValueError as error:
        return Failed(
            Failure("invalid_input", "START#1", f"The flow's input is not valid. {error}"), run_id=run_id
        )


@dataclass(frozen=True)
class NewRun:
    """What a caller asks of a run that may not exist yet."""

    key: RunKey
    session_id: str | None
    session: dict[str, Json]  # its defaults
    recording: str
    metadata: dict[str, Json]

    @classmethod
    def checked(
        cls,
        run_id: str | None,
        session_id: str | None,
        session: Mapping[str, Any] | None,
        recording: str,
        metadata: Mapping[str, Any] | None,
    ) -> "NewRun":
        return cls(
            run_key(new_run_id(run_id)),
            None if session_id is None else checked_id("session_id", session_id),
            _checked_json("session", session),
            checked_recording(recording),
            _checked_json("metadata", metadata),
        )

    def opening(self, graph: Graph, input: Json, now: float, saved_session: Mapping[str, Json]) -> Event:
        data = identity(graph) | stored("input", input)
        data["session"] = {**self.session, **saved_session}
        data |= {"session_id": self.session_id, "recording": self.recording}
        if graph.deadline is not None:
            data["deadline"] = now + graph.deadline
        if self.metadata:
            data["metadata"] = self.metadata
        if CURRENT.get().api_keys is not None:
            data["had_api_keys"] = True
        return Event("run.started", now, data=data)


def check_has_keys(run_id: str, history: History) -> None:
    """Keys are never stored, and without them a tenant's run would go on at the operator's expense."""
    if history.opening.data.get("had_api_keys") and not history.is_over and CURRENT.get().api_keys is None:
        raise ConfigurationError(
            f"The run {run_id!r} began with the option api_keys, and keys are never stored. Give them again, "
            "with call_options or through the `options` of recover."
        )


def check_same_run(graph: Graph, run_id: str, history: History, input: Json, session_id: str | None) -> None:
    check_same_flow(graph, run_id, history)
    began = history.opening.data
    if began["input"] != input and not _is_same_input(graph, restored(began, "input"), input):
        raise RunError(f"The run {run_id!r} began with another input. Use a new run_id.")
    if began["session_id"] != session_id:
        raise RunError(f"The run {run_id!r} began with another session_id. Use a new run_id.")


def _is_same_input(graph: Graph, first: Json, again: Json) -> bool:
    """Loaded, as a set's order in JSON differs between processes. So may a default that neither has set."""
    return bool(graph.input.load(first) == graph.input.load(again) or as_set(first) == as_set(again))


def answered(graph: Graph, history: History, id: str, answer: Any, now: float) -> Event:
    """The event for an answer that is sent `now`. An invalid, repeated or late one is a `RunError`."""
    open = {} if history.is_over else history.requests
    if id not in open:
        raise RunError(
            f"The request {id!r} {why_closed(history, id)}. Open requests: {', '.join(open) or 'none'}."
        )
    request = open[id]
    if is_due(request, now) or history.is_past_deadline(now):
        limit = "its timeout" if is_due(request, now) else "the run's deadline"
        raise RunError(f"The answer to {id!r} is too late: {limit} has passed.")
    try:
        output = answer_codec(graph, request).dump(answer)
    except ValueError as error:
        problem = error if id == request.step_id else "In a flow, an approval is True or False."
        raise RunError(f"The answer to {id!r} is not valid. {problem}") from None
    data = stored("output", output) | ({} if id == request.step_id else {"request": id})
    return Event("step.answered", now, request.step_id, request.stage, data)


def why_closed(history: History, id: str) -> str:
    result = history.results.get(id) or history.failed.get(id)
    if result is not None and result.kind == "step.failed":
        return "has timed out" if result.data["failure"]["code"] == "timeout" else "is not open"
    is_answered = result is not None or any(id in answers for answers in history.answers.values())
    return "was answered already" if is_answered else "is not open"


def _given(graph: Graph, history: History, id: str, output: Any, now: float) -> Event:
    """The event for a stage's result that a person gives in its place."""
    open = [] if history.is_over else _mendable(graph, history)
    if id not in open:
        raise RunError(
            f"The step {id!r} cannot be given an output, as it is not a stage that failed or whose outcome "
            f"is unknown. Such steps: {', '.join(open) or 'none'}."
        )
    try:
        value = graph.locate(history.stages[id])[1].output.dump(output)
    except ValueError as error:
        raise RunError(f"The output for {id!r} is not valid. {error}") from None
    return Event("step.completed", now, id, history.stages[id], stored("output", value) | {"given": True})


def _mendable(graph: Graph, history: History) -> list[str]:
    failed = {id for id, result in history.results.items() if result.kind == "step.failed"}
    handled = {id for id in failed if (id, True) in history.routes}
    # The run has gone on without whatever is inside these sub-flows.
    past = tuple(f"{id}/" for id in handled if graph.locate(history.stages[id])[1].graph)
    ids = (history.failed.keys() | history.unfinished | failed) - handled
    return [
        id
        for id, path in history.stages.items()
        if id in ids and graph.locate(path)[1].work and not (id.startswith(past) and "/" in path)
    ]


def resumption(
    graph: Graph, history: History, asked: Resumption, now: float, *, has_news: bool = False
) -> list[Event]:
    """The events that resume a run, or none if it has nothing to do. One wrong value refuses them all.

    `has_news` says that a time has come, or that an answer is stored.
    """
    events = [answered(graph, history, id, answer, now) for id, answer in asked.answers.items()]
    events += [_given(graph, history, id, output, now) for id, output in asked.outputs.items()]
    if history.is_over or (history.status == "failed" and not asked.retry):
        return []
    if history.status == "paused" and not events and not has_news:
        return []
    return [Event("run.resumed", now, data={"force": asked.force}), *events]


def result_of(graph: Graph, run_id: str, history: History) -> RunResult[Any]:
    assert history.ending is not None
    data = history.ending.data
    common: dict[str, Any] = {
        "run_id": run_id,
        "namespace": CURRENT.get().namespace,
        "usage": history.usage,
        "cost": history.cost,
        "notes": copied(history.notes),
    }
    if history.status == "completed":
        return Completed(graph.output.load(restored(data, "output")), **common)
    if history.status == "failed":
        return Failed(Failure(**data["failure"]), **common)
    if history.status == "cancelled":
        return Cancelled(data["reason"], **common)
    requests = [
        _request(graph, id, history.requests[id]) for id in data["requests"] if id in history.requests
    ]
    return Paused(requests, due=history.due, **common)


def _request(graph: Graph, id: str, event: Event) -> PauseRequest:
    stage, value = event.stage or "", restored(event.data, "value")
    return PauseRequest(
        id, graph.locate(stage)[1].input.load(value) if id == event.step_id else copied(value), stage
    )
