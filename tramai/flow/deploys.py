"""Whether a run can go on under a flow: the one that it began with, or a changed one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pydantic import StrictBool
from pydantic_core import to_json

from tramai.flow.define.graph import Graph
from tramai.flow.define.outlines import Outline
from tramai.flow.events import Event
from tramai.flow.results import RunError
from tramai.flow.schedule.history import History, request_id
from tramai.flow.schedule.routing import Record, sends_of, unrecorded
from tramai.flow.stores.base import OpenRun
from tramai.flow.values import Codec, Json, restored
from tramai.flow.values.marks import as_set

Verdict = Literal["same", "migrates", "stuck"]


@dataclass(frozen=True, slots=True)
class Compatibility:
    """What a deploy would mean for one open run.

    `verdict` is "same" if the run has this flow, "migrates" if it can go on with `migrate=True`, and
    "stuck" if it cannot. `reason` then names the step and the field or route.
    """

    namespace: str | None
    run_id: str
    verdict: Verdict
    reason: str


def identity(graph: Graph) -> dict[str, Json]:
    """What a journal says of its flow."""
    names = {"flow": graph.name, "version": graph.version}
    digests = {"fingerprint": graph.fingerprint, "signature": graph.signature}
    return names | digests | {"graph": graph.outline, "spec": graph.spec}


def answer_codec(graph: Graph, request: Event) -> Codec:
    """A pause says its answer's type. A stage's own request is an approval."""
    return _approval() if "request" in request.data else graph.locate(request.stage or "")[1].output


@cache
def _approval() -> Codec:
    return Codec(StrictBool)  # or "y", "on" and 1 would approve


def is_same_flow(graph: Graph, history: History) -> bool:
    began = history.opening.data
    if graph.matches(began) or "signature" in began:
        return graph.matches(began)
    # The first release's fingerprint changes with pydantic and with defaults, so look at the run itself.
    is_alike = Outline(began["graph"]).digest() == Outline(graph.outline).digest()
    return is_alike and not any(_invalid_values(graph, history, ()))


def check_same_flow(graph: Graph, run_id: str, history: History) -> None:
    if not is_same_flow(graph, history):
        began = history.opening.data
        raise RunError(
            f"The run {run_id!r} began with the flow {began['flow']!r}, version {began['version']!r}. The "
            "given flow has other names, routes, types or version. Use the old definition, a new run_id, "
            "or FlowRunner.resume(migrate=True), which in the command is --migrate."
        )


def verdict(graph: Graph, history: History, answers: Iterable[Event] = ()) -> tuple[Verdict, str | None]:
    """`answers` are stored beside the journal."""
    if is_same_flow(graph, history):
        return "same", None
    reason = next(_obstacles(graph, history, answers), None)
    return "stuck" if reason else "migrates", reason


def compatibility(graph: Graph, run: OpenRun) -> Compatibility:
    if run.damage is not None:
        return Compatibility(run.namespace, run.run_id, "stuck", run.damage)
    found, reason = verdict(graph, History(run.events), run.answers)
    words = {
        "same": "The run has this flow.",
        "migrates": "The flow has changed, but all that is recorded fits.",
    }
    return Compatibility(run.namespace, run.run_id, found, reason or words[found])


def check_could_go_on(graph: Graph, run_id: str, history: History, answers: Iterable[Event] = ()) -> Verdict:
    found, reason = verdict(graph, history, answers)
    if found == "stuck":
        raise RunError(f"The run {run_id!r} cannot go on under this flow. {reason} Nothing was changed.")
    return found


def check_answers_fit(graph: Graph, run_id: str, answers: Iterable[Event]) -> None:
    """In a rolling deploy, new code may store an answer that old code comes to take up."""
    for answer in answers:
        if "by_changed_flow" in answer.data:
            value = as_set(restored(answer.data, "output"))
            if misfit := _misfit(answer_codec(graph, answer), value, is_whole=True):
                raise RunError(
                    f"The answer to {request_id(answer)!r} of the run {run_id!r} was stored with a changed "
                    f"flow, and does not fit this one: {misfit}. Go on with that flow and migrate=True."
                )


def has_left(graph: Graph, history: History) -> bool:
    """Whether the run has migrated from this very flow, and not back to it."""

    def is_it(flow: dict[str, Json]) -> bool:
        is_alike = (
            "signature" not in flow and Outline(flow["graph"]).digest() == Outline(graph.outline).digest()
        )
        return (graph.matches(flow) or is_alike) and graph.spec == flow["spec"]

    return not is_it(history.opening.data) and any(map(is_it, history.left))


def migration(
    graph: Graph, run_id: str, history: History, answers: Iterable[Event], now: float, *, recovering: bool
) -> list[Event]:
    """The event that moves a run to `graph`, or none if it is there already or is over."""
    if recovering and has_left(graph, history):
        raise RunError(f"The run {run_id!r} has left this definition of its flow for a later one.")
    is_there = check_could_go_on(graph, run_id, history, answers) == "same"
    if history.is_over or (is_there and graph.spec == history.opening.data["spec"]):
        return []
    return [Event("run.migrated", now, data=identity(graph))]


def _obstacles(graph: Graph, history: History, answers: Iterable[Event]) -> Iterator[str]:
    """Only the first is read, so each check may count on those before it."""
    began = history.opening.data
    if began["flow"] != graph.name:
        yield f"It belongs to the flow {began['flow']!r}, not to {graph.name!r}."
    old, new = Outline(began["graph"]), Outline(graph.outline)
    for id, path in history.stages.items():
        if path not in new.stages:
            yield f"The step {id!r} is recorded, but there is no stage {path!r}."
        if (was := old.stages[path]["kind"]) != (kind := new.stages[path]["kind"]):
            yield f"The step {id!r} is recorded as a {was}, but {path!r} is a {kind} now."
    for (id, _), record in history.routes.items():
        path = history.stages[id]
        route = old.routes[path][record["route"]]
        words = f"route from {path!r} to {', '.join(map(repr, route['to']))}"
        words += f", joined at {route['join']!r}" if route["join"] else ""
        if (position := new.position_of(path, route)) is None:
            yield f"The step {id!r} took the {'error ' if route['on_error'] else ''}{words}, which is gone."
        elif lost := set(unrecorded(route["uses"], record)) - set(new.routes[path][position]["uses"]):
            yield f"The step {id!r} took the {words} in an old journal, so it must keep {min(lost)}=."
    yield from _invalid_values(graph, history, answers)


def _invalid_values(graph: Graph, history: History, answers: Iterable[Event]) -> Iterator[str]:
    for what, codec, value, is_whole in _values(graph, history, answers):
        if misfit := _misfit(codec, value, is_whole=is_whole):
            yield f"{what} does not fit its new type: {misfit}."


def _misfit(codec: Codec, value: Json, *, is_whole: bool) -> str | None:
    try:
        loaded = codec.load(value)
        return _change(value, codec.dump(loaded), "") if is_whole else None
    except Exception as error:  # a validator may raise anything
        return str(error)


def _values(
    graph: Graph, history: History, answers: Iterable[Event]
) -> Iterator[tuple[str, Codec, Json, bool]]:
    """Each recorded value with its type, and whether that type must keep all of it."""
    yield "The input at 'START#1'", graph.input, restored(history.opening.data, "input"), True
    if history.ending is not None and history.status == "completed":
        yield "The run's output", graph.output, restored(history.ending.data, "output"), True
    for id, path in history.stages.items():
        vertex, result, given = graph.locate(path)[1], history.results.get(id), history.given.get(id)
        if given is not None and given.kind == "step.paused":
            yield f"The request of {id!r}", vertex.input, restored(given.data, "value"), True
        if result is not None and result.kind != "step.failed" and vertex.kind != "sleep":
            yield f"The output of {id!r}", vertex.output, restored(result.data, "output"), True
    for answer in answers:
        if (id := request_id(answer)) in history.requests:
            yield (
                f"The stored answer to {id!r}",
                answer_codec(graph, answer),
                restored(answer.data, "output"),
                True,
            )
    for id, value, was_sent in _inputs(history):
        vertex, result = (
            graph.locate(history.stages[id])[1],
            history.results.get(id) or history.failed.get(id),
        )
        was_refused = result is not None and result.data.get("failure", {}).get("code") == "invalid_input"
        if not was_refused and vertex.kind in ("stage", "flow"):
            # A step that is over has used what it needed of its input.
            if was_sent:
                yield f"The value sent to {id!r}", vertex.input, value, id not in history.results
            elif id not in history.results:  # it may always have taken only a part of that output
                yield f"The value passed on to {id!r}", vertex.input, value, False


def _inputs(history: History) -> Iterator[tuple[str, Json, bool]]:
    """What routes gave to the next step on each branch, and whether `send` or `each` made it."""
    outline, on_the_way = Outline(history.opening.data["graph"]), dict[str, tuple[Json, bool]]()
    for id, path in history.stages.items():
        if (branch := id.rpartition("/")[0]) in on_the_way:
            yield id, *on_the_way.pop(branch)
        record: Record = history.routes.get((id, False)) or history.routes.get((id, True)) or {}
        was_sent, output = "sent" in record, None
        if not was_sent:
            if (id, False) not in history.routes or id not in history.results:
                continue
            if {"send", "each"} & {*record.get("uses", outline.routes[path][record["route"]]["uses"])}:
                continue  # the first release did not record what they gave
            output = restored(history.results[id].data, "output")
        for index, (name, value) in enumerate(sends_of(record, output)):
            if name != "END":
                on_the_way[f"{id}/{index}" if record["join"] else branch] = value, was_sent


def _change(old: Json, new: Json, place: str) -> str | None:
    """The first part of `old` that `new` has dropped or changed. It may have gained fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        changes = (
            _change(part, new[key], f"{place}{key}.") if key in new else f"{place}{key} would be dropped"
            for key, part in old.items()
        )
        return next(filter(None, changes), None)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        changes = (_change(a, b, f"{place}{n}.") for n, (a, b) in enumerate(zip(old, new, strict=True)))
        change = next(filter(None, changes), None)
        is_reordered = change and sorted(map(to_json, old)) == sorted(map(to_json, new))  # as a set may be
        return None if is_reordered else change
    is_same = old == new and isinstance(old, bool) == isinstance(new, bool)
    return None if is_same else f"{place.rstrip('.') or 'the value'} would be changed"
