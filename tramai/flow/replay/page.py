"""Fills the page's template."""

import base64
import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

import jinja2

from tramai.core.errors import StoreError
from tramai.flow.define.arrows import arrows
from tramai.flow.events import DETAILED, Event
from tramai.flow.replay.drawing import draw
from tramai.flow.replay.steps import folded, gather
from tramai.flow.replay.timeline import Timeline
from tramai.flow.schedule.history import History
from tramai.flow.values import Json

# A browser would drop or hide these, so they are shown as their pictures, such as ␀.
_CONTROLS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}


def render(run_id: str, events: Sequence[Event]) -> str:
    template = _environment().get_template("page.html.j2")
    try:
        return template.render(run_id=run_id, **_facts(events)).translate(_CONTROLS)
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


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "as_text": _as_text,
        "grouped": "{:,}".format,
        "date": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC",
        "dollars": _dollars,
        "duration": _duration,
    }
    for name, file in (("style", "page.css"), ("script", "page.js")):
        text = files(__package__).joinpath(file).read_text("utf-8")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        environment.globals[name] = {"text": text, "hash": f"sha256-{digest}"}
    return environment


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, indent=2, ensure_ascii=False)


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}" if cost >= 0.0001 else "<$0.0001"


def _duration(seconds: float) -> str:
    for unit, size, lesser, lesser_size in (
        ("d", 86400, "h", 3600),
        ("h", 3600, "min", 60),
        ("min", 60, "s", 1),
    ):
        if seconds >= size:
            whole, rest = divmod(int(seconds), size)
            return f"{whole} {unit} {rest // lesser_size} {lesser}"
    return (
        f"{seconds:.1f} s"
        if seconds >= 0.9995
        else f"{seconds * 1000:.0f} ms"
        if seconds >= 0.001
        else "<1 ms"
    )
