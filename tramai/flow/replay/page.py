"""Fills the page's template."""

import shlex
from collections.abc import Sequence

import jinja2

from tramai.core.errors import StoreError
from tramai.flow.define.arrows import arrows
from tramai.flow.define.outlines import Outline
from tramai.flow.events import DETAILED, Event, showable
from tramai.flow.replay import spending, values
from tramai.flow.replay.drawing import draw
from tramai.flow.replay.steps import StepRecord, folded, gather
from tramai.flow.replay.timeline import Timeline
from tramai.flow.schedule.history import History, request_id
from tramai.flow.values import Json
from tramai.pages import render_page
from tramai.redaction.redactor import Redactor


def render(run_id: str, events: Sequence[Event], redactors: Sequence[Redactor] = ()) -> str:
    try:
        if redactors:
            run_id, events = values.hidden(run_id, redactors), values.redacted(events, redactors)
        return render_page(__package__, run_id=run_id, **_facts(run_id, events))
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        jinja2.UndefinedError,
    ) as error:
        raise StoreError(
            f"The journal of the run {run_id!r} is damaged, so it cannot be shown. Export it again."
        ) from error


def _facts(run_id: str, events: Sequence[Event]) -> dict[str, object]:
    history, timeline = History(events), Timeline(events)
    opening, steps = history.opening.data, gather(events, history, timeline)
    drawing = draw(opening["graph"], steps, completed=history.status == "completed")
    labels = _route_labels(opening["graph"], "")
    choices = {stage for stage, _ in labels}
    # START is worth a row only where something was decided there.
    shown = [step for step in steps if step.name != "START" or step.stage in choices or step.route["join"]]
    outline = Outline(opening["graph"])
    open = [] if history.is_over else history.requests.values()
    by_model = spending.by_model(steps)
    return {
        "values": values,
        "showable": showable,
        "timed_rows": spending.timed_rows,
        "by_stage": spending.by_stage(steps),
        "by_model": by_model,
        "unnamed_tokens": history.usage.total_tokens - sum(spent.tokens for _, spent in by_model),
        "failures": [step for step in shown if step.failure],
        "items": {step.id: item for step in steps for item in _item_of(step, outline)},
        "asking": {request_id(event): _asking(run_id, event, opening, outline) for event in open},
        "migrations": [event for event in events if event.kind == "run.migrated"],
        "history": history,
        "opening": opening,
        "detailed": opening["recording"] in DETAILED,
        "timeline": timeline,
        "drawing": drawing,
        "labels": labels,
        "steps": {step.id: step for step in shown},
        "rows": folded(shown),
        "messages": [event for event in events if event.kind == "message"],
    }


def _item_of(step: StepRecord, outline: Outline) -> list[Json]:
    """The item of a map that the step's branch began with, if it is the branch's first step."""
    forker = step.owner
    if forker is None or step.branch is None or forker.route is None:
        return []
    is_map = "each" in outline.routes[forker.stage][forker.route["route"]]["uses"]
    if not is_map or not step.id.endswith(f"/{forker.route['to'][0]}#1"):
        return []
    if "sent" in forker.route:
        return [forker.route["sent"][step.branch]]
    return [event.data["input"] for event in step.events if "input" in event.data][:1]


def _asking(run_id: str, request: Event, opening: Json, outline: Outline) -> dict[str, Json]:
    """How to answer an open request. The first release did not record an answer's type."""
    is_approval = "request" in request.data
    schema = {"type": "boolean"} if is_approval else outline.stages[request.stage or ""].get("answer")
    options = [f"--request={request_id(request)}", *([] if opening["spec"] else ["--flow=MODULE:NAME"])]
    given = [run_id, "true" if is_approval else "VALUE"]
    words = [*options, "--", *given] if run_id.startswith("-") else [*given, *options]
    return {"schema": schema, "command": shlex.join(["tramai", "answer", *words])}


def _route_labels(outline: Json, prefix: str) -> dict[tuple[str, int | None], str]:
    """By stage and route."""
    labels = {(prefix + each.source, each.route): each.label for each in arrows(outline) if each.label}
    for stage in outline["stages"]:
        if stage["kind"] == "flow":
            labels |= _route_labels(stage["flow"], f"{prefix}{stage['name']}/")
    return labels
