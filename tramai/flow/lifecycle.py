"""The rules for starting, resuming and reporting a run, which every runner follows. There is no I/O here."""

import uuid
from collections.abc import Mapping
from typing import Any

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.flow.define.graph import Graph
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
from tramai.flow.stores.base import RunKey
from tramai.flow.values import Json, copied, exact_json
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


def checked_recording(recording: str) -> str:
    if recording not in RECORDINGS:
        raise ConfigurationError(f"recording cannot be {recording!r}. {suggest(str(recording), RECORDINGS)}")
    return recording


def checked_answers(answers: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if answers is None:
        return {}
    if not isinstance(answers, Mapping) or not all(isinstance(id, str) for id in answers):
        raise RunError("answers must have each request's id as a key, as in answers={request.id: answer}.")
    return answers


def session_defaults(session: Mapping[str, Any] | None) -> dict[str, Json]:
    try:
        return dict(exact_json(dict(session or {}), "session"))
    except (ValueError, TypeError) as error:
        raise ConfigurationError(str(error)) from None


def read_input(graph: Graph, run_id: str, input: Any) -> Json | Failed:
    """The input as JSON, or the result of a run that never began."""
    try:
        return graph.input.dump(input)
    except ValueError as error:
        return Failed(
            Failure("invalid_input", "START#1", f"The flow's input is not valid. {error}"), run_id=run_id
        )


def opening(
    graph: Graph, input: Json, session: Mapping[str, Json], session_id: str | None, recording: str, now: float
) -> Event:
    flow = {"flow": graph.name, "version": graph.version, "fingerprint": graph.fingerprint}
    drawn = {"graph": graph.outline, "spec": graph.spec}
    run = {"input": input, "session": dict(session), "session_id": session_id, "recording": recording}
    return Event("run.started", now, data=flow | drawn | run)


def check_same_flow(graph: Graph, run_id: str, history: History) -> None:
    began = history.opening.data
    if began["fingerprint"] != graph.fingerprint:
        raise RunError(
            f"The run {run_id!r} began with the flow {began['flow']!r}, version {began['version']!r}. The "
            "given flow has other names, routes, types or version. Use the old definition, or a new run_id."
        )


def check_same_run(graph: Graph, run_id: str, history: History, input: Json, session_id: str | None) -> None:
    check_same_flow(graph, run_id, history)
    began = history.opening.data
    # Loaded too, as a set's order in JSON differs between processes.
    if began["input"] != input and graph.input.load(began["input"]) != graph.input.load(input):
        raise RunError(f"The run {run_id!r} began with another input. Use a new run_id.")
    if began["session_id"] != session_id:
        raise RunError(f"The run {run_id!r} began with another session_id. Use a new run_id.")


def resumption(
    graph: Graph, history: History, answers: Mapping[str, Any], force: bool, now: float
) -> list[Event]:
    """The events that resume a run, or none if it has nothing to do. One wrong answer refuses them all."""
    is_over = history.status in ("completed", "cancelled")
    open = {} if is_over else history.requests
    events = [Event("run.resumed", now, data={"force": force})]
    for id, answer in answers.items():
        if id not in open:
            state = "was answered already" if id in history.results else "is not open"
            raise RunError(f"The request {id!r} {state}. Open requests: {', '.join(open) or 'none'}.")
        stage = open[id].stage or ""
        try:
            output = graph.locate(stage)[1].output.dump(answer)
        except ValueError as error:
            raise RunError(f"The answer to {id!r} is not valid. {error}") from None
        events.append(Event("step.answered", now, id, stage, {"output": output}))
    return [] if is_over or (history.status == "paused" and not answers) else events


def result_of(graph: Graph, run_id: str, history: History) -> RunResult[Any]:
    assert history.ending is not None
    data = history.ending.data
    common: dict[str, Any] = {
        "run_id": run_id,
        "usage": history.usage,
        "cost": history.cost,
        "notes": copied(history.notes),
    }
    if history.status == "completed":
        return Completed(graph.output.load(data["output"]), **common)
    if history.status == "failed":
        return Failed(Failure(**data["failure"]), **common)
    if history.status == "cancelled":
        return Cancelled(data["reason"], **common)
    requests = []
    for id in data["requests"]:
        stage = history.requests[id].stage or ""
        requests.append(
            PauseRequest(id, graph.locate(stage)[1].input.load(history.requests[id].data["value"]), stage)
        )
    return Paused(requests, **common)
