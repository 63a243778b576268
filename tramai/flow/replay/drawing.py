"""The flow's graph, with the path that a run took."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tramai.flow.define.arrows import Arrow, arrows, is_last, routes_by_source
from tramai.flow.replay.layout import Box, Line, arrange
from tramai.flow.replay.steps import StepRecord
from tramai.flow.values import Json

# A stage shows the first of these that any of its steps has.
_STATUSES = ("failed", "waiting", "unfinished", "interrupted", "stopped", "completed", "answered")


@dataclass(frozen=True, slots=True)
class Figure:
    path: str
    name: str
    caption: str
    kind: str
    status: str
    visits: int
    box: Box
    inner: "Drawing | None"


@dataclass(frozen=True, slots=True)
class Stroke:
    arrow: Arrow
    caption: str
    taken: int
    line: Line


@dataclass(frozen=True, slots=True)
class Drawing:
    shapes: list[Figure]
    strokes: list[Stroke]
    width: float
    height: float


def draw(outline: Json, steps: Sequence[StepRecord], *, completed: bool) -> Drawing:
    visits = defaultdict(list)
    for step in steps:
        visits[step.stage].append(step)
    return _drawing(outline, "", visits, int(completed))


def _drawing(outline: Json, prefix: str, visits: dict[str, list[StepRecord]], completions: int) -> Drawing:
    shapes = {}
    for stage in [{"name": "START", "kind": "end"}, *outline["stages"]]:
        shapes[stage["name"]] = _shape(stage, prefix + stage["name"], visits)
    reached = "completed" if completions else "unvisited"
    shapes["END"] = Figure(f"{prefix}END", "END", "END", "end", reached, completions, Box(56, 22), None)
    routes, taken = routes_by_source(outline), Counter[tuple[str, int | None, str]]()
    for name in shapes:
        for step in visits[prefix + name]:
            taken.update((name, route, target) for route, target in _moves(step, routes[name]))
    strokes = []
    for arrow in arrows(outline):
        count = taken[arrow.source, arrow.route, arrow.target]
        caption = f"{_short(arrow.label)} {f'×{count:,}' if count > 1 else ''}".strip()
        weight = 0.001 if arrow.kind == "error" else 1
        line = Line(shapes[arrow.source].box, shapes[arrow.target].box, _width(caption, 6.7), weight)
        strokes.append(Stroke(arrow, caption, count, line))
    size = arrange([shape.box for shape in shapes.values()], [stroke.line for stroke in strokes])
    return Drawing(list(shapes.values()), sorted(strokes, key=lambda stroke: bool(stroke.taken)), *size)


def _shape(stage: Json, path: str, visits: dict[str, list[StepRecord]]) -> Figure:
    steps, kind, inner = visits[path], stage["kind"], None
    statuses = {step.verdict for step in steps}
    status = next((each for each in _STATUSES if each in statuses), "unvisited")
    caption = _short(stage["name"])
    width = _width(caption + (f" ×{len(steps):,}" if len(steps) > 1 else ""), 7.9) + 28
    box = Box(56, 22) if kind == "end" else Box(max(width + 12 * (kind == "pause"), 72), 34)
    if kind == "flow":
        inner = _drawing(stage["flow"], f"{path}/", visits, sum(step.status == "completed" for step in steps))
        box = Box(max(width, inner.width + 28), inner.height + 48)
    return Figure(path, stage["name"], caption, kind, status, len(steps), box, inner)


def _moves(step: StepRecord, routes: list[Json]) -> list[tuple[int | None, str]]:
    """The route and the target of each arrow that `step` went along."""
    if step.route is None:
        ended = step.status in ("completed", "answered") and is_last(routes)
        return [(None, _end_of(step))] if ended else []
    position, join = step.route["route"], step.route["join"]
    end = _end_of(step) if join in (None, "END") else join
    targets = step.route["to"] if routes[position]["to"] else ["END"]
    times = len(step.branches) if "each" in routes[position]["uses"] else 1
    return [(position, end if to == "END" else to) for to in targets] * times


def _end_of(step: StepRecord) -> str:
    """Where the branch of `step` goes when it ends."""
    while step.branch is not None and step.owner is not None:
        step = step.owner
        if step.route["join"] != "END":
            return str(step.route["join"])
    return "END"


def _short(text: str) -> str:
    return text if len(text) <= 28 else f"{text[:27]}…"


def _width(text: str, letter: float) -> float:
    """The graph is set in a monospace font, so that no browser is needed to measure."""
    return letter * sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
