"""Fills the page's template."""

from collections.abc import Sequence

import jinja2

from tramai.core.errors import StoreError
from tramai.flow.define.arrows import arrows
from tramai.flow.events import DETAILED, Event
from tramai.flow.replay.drawing import draw
from tramai.flow.replay.steps import folded, gather
from tramai.flow.replay.timeline import Timeline
from tramai.flow.schedule.history import History
from tramai.flow.values import Json
from tramai.pages import render_page


def render(run_id: str, events: Sequence[Event]) -> str:
    try:
        return render_page(__package__, run_id=run_id, **_facts(events))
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


def _facts(events: Sequence[Event]) -> dict[str, object]:
    history, timeline = History(events), Timeline(events)
    opening, steps = history.opening.data, gather(events, history, timeline)
    drawing = draw(opening["graph"], steps, completed=history.status == "completed")
    labels = _route_labels(opening["graph"], "")
    choices = {stage for stage, _ in labels}
    # START is worth a row only where something was decided there.
    shown = [step for step in steps if step.name != "START" or step.stage in choices or step.route["join"]]
    return {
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


def _route_labels(outline: Json, prefix: str) -> dict[tuple[str, int | None], str]:
    """By stage and route."""
    labels = {(prefix + each.source, each.route): each.label for each in arrows(outline) if each.label}
    for stage in outline["stages"]:
        if stage["kind"] == "flow":
            labels |= _route_labels(stage["flow"], f"{prefix}{stage['name']}/")
    return labels
