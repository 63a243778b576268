"""Places boxes in layers from top to bottom, and leads lines between them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean, median

_SPACE, _DROP, _LABEL, _LOOP = 16, 17, 16, 26


@dataclass(slots=True, eq=False)
class Box:
    """`x` is its centre and `y` its top. `reach` is room at its right, for loops to itself."""

    width: float
    height: float
    x: float = 0
    y: float = 0
    reach: float = 0
    layer: int = 0
    weight: float = 1  # a lighter box gives way, so that the heavier line stays straight
    above: list["Box"] = field(default_factory=list)
    below: list["Box"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Line:
    source: Box
    target: Box
    label_width: float
    weight: float = 1
    path: str = ""
    label_at: tuple[float, float] = (0, 0)


def arrange(boxes: Sequence[Box], lines: Sequence[Line]) -> tuple[float, float]:
    """Set every position and path, and give the size of it all. The first box is on top, the last below."""
    between = [line for line in lines if line.source is not line.target]
    upward = _closing_loops(boxes, between)
    _set_layers(boxes, [(line.source, line.target)[:: -1 if line in upward else 1] for line in between])
    # A line has a box in every layer that it crosses, so nothing is drawn over it.
    lanes: dict[tuple[Box, float, bool], list[Box]] = defaultdict(list)
    chains = {line: _chain(line, lanes[line.target, line.weight, line in upward]) for line in between}
    loops = [line for line in lines if line.source is line.target]
    for line in loops:
        line.source.reach += _LOOP + line.label_width
    layers: list[list[Box]] = [[] for _ in range(boxes[-1].layer + 1)]
    for box in dict.fromkeys([*boxes, *(box for chain in chains.values() for box in chain)]):
        layers[box.layer].append(box)
    _order(layers)
    width, bands = _place(layers), _stack(layers)
    for line, chain in chains.items():
        points, label = _points(chain, bands), chain[-2 if line in upward else 1]
        line.path = _path(points[::-1] if line in upward else points)
        line.label_at = label.x, sum(bands[label.layer]) / 2
    used: dict[Box, float] = defaultdict(float)
    for line in loops:
        box = line.source
        x, y, far = box.x + box.width / 2, box.y + box.height / 2, used[box] + _LOOP
        line.path = f"M{x:.0f} {y - 9:.0f}h{far - 14:.0f}a9 9 0 0 1 0 18H{x:.0f}"
        line.label_at = x + far + line.label_width / 2, y
        used[box] = far + line.label_width
    return width, bands[-1][1]


def _closing_loops(boxes: Sequence[Box], lines: Sequence[Line]) -> set[Line]:
    leaving = defaultdict(list)
    for line in lines:
        leaving[line.source].append(line)
    root = Box(0, 0)
    found, on_path, stack = set(), {root: True}, [(root, iter([Line(root, box, 0) for box in boxes]))]
    while stack:
        next_line = next(stack[-1][1], None)
        if next_line is None:
            on_path[stack.pop()[0]] = False
        elif next_line.target not in on_path:
            on_path[next_line.target] = True
            stack.append((next_line.target, iter(leaving[next_line.target])))
        elif on_path[next_line.target]:
            found.add(next_line)
    return found


def _set_layers(boxes: Sequence[Box], ends: Sequence[Sequence[Box]]) -> None:
    """Boxes take the even layers, and labels the odd ones."""
    over: dict[Box, list[Box]] = {box: [] for box in boxes}
    for upper, lower in ends:
        over[lower].append(upper)
    for box in TopologicalSorter(over).static_order():
        box.layer = max((upper.layer + 2 for upper in over[box]), default=0)
    boxes[-1].layer = max(box.layer for box in boxes[:-1]) + 2


def _chain(line: Line, lane: list[Box]) -> list[Box]:
    """From top to bottom. Past their labels, like lines to one target share a `lane`, which grows from it."""
    source, target = line.source, line.target
    way, length = (1 if source.layer < target.layer else -1), abs(source.layer - target.layer) - 1
    lane[:1] = [target]
    while len(lane) < length:
        lane.append(Box(0, 0, layer=lane[-1].layer - way, weight=line.weight))
        _link(lane[-1], lane[-2])
    label = Box(line.label_width, _LABEL if line.label_width else 0, layer=source.layer + way)
    label.weight = line.weight**2
    _link(source, label)
    _link(label, lane[length - 1])
    return [source, label, *reversed(lane[:length])][::way]


def _link(one: Box, other: Box) -> None:
    upper, lower = (one, other) if one.layer < other.layer else (other, one)
    upper.below.append(lower)
    lower.above.append(upper)


def _order(layers: Sequence[list[Box]]) -> None:
    """Fewer crossings: sort each layer by where its neighbours are, going down, up and down."""
    for side in ("above", "below", "above"):
        for layer in layers if side == "above" else reversed(layers):
            layer.sort(key=lambda box: fmean([each.x for each in getattr(box, side)] or [box.x]))
            for position, box in enumerate(layer):
                box.x = position - len(layer) / 2


def _place(layers: Sequence[list[Box]]) -> float:
    for side in ("above", "below") * 3 + ("above",):
        for layer in layers if side == "above" else reversed(layers):
            _spread(layer, [_wish(getattr(box, side) or [box]) for box in layer])
    boxes = [box for layer in layers for box in layer]
    left = min(box.x - box.width / 2 for box in boxes)
    for box in boxes:
        box.x -= left
    return max(box.x + box.width / 2 + box.reach for box in boxes)


def _wish(neighbours: Sequence[Box]) -> float:
    heaviest = max(each.weight for each in neighbours)
    return median(each.x for each in neighbours if each.weight == heaviest)


def _spread(layer: Sequence[Box], wishes: Sequence[float]) -> None:
    """As near to the wishes as order and spacing allow: boxes that would overlap move as one block."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + left.reach + _SPACE)
    blocks: list[tuple[float, float, int]] = []
    for box, wish, offset in zip(layer, wishes, offsets, strict=False):
        total, weight, count = (wish - offset) * box.weight, box.weight, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / weight:
            other = blocks.pop()
            total, weight, count = total + other[0], weight + other[1], count + other[2]
        blocks.append((total, weight, count))
    shifts = (total / weight for total, weight, count in blocks for _ in range(count))
    for box, offset, shift in zip(layer, offsets, shifts, strict=False):
        box.x = offset + shift


def _stack(layers: Sequence[list[Box]]) -> list[tuple[float, float]]:
    """Each layer's top and bottom."""
    bands, top = [], 0.0
    for layer in layers:
        height = max((box.height for box in layer), default=0)
        for box in layer:
            box.y = top + (height - box.height) / 2
        bands.append((top, top + height))
        slant = max((abs(box.x - lower.x) for box in layer for lower in box.below), default=0)
        top += height + _DROP + min(slant / 7, 60)
    return bands


def _points(chain: Sequence[Box], bands: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    upper, *middle, lower = chain
    leaves, enters = _port(upper, upper.below, middle[0]), _port(lower, lower.above, middle[-1])
    return [
        (leaves, upper.y + upper.height),
        (leaves, bands[upper.layer][1] + 4),  # an arrowhead needs a straight end
        *((box.x, y) for box in middle for y in bands[box.layer]),
        (enters, bands[lower.layer][0] - 6),
        (enters, lower.y),
    ]


def _port(box: Box, neighbours: Sequence[Box], neighbour: Box) -> float:
    """Lines meet a box side by side, in the order that they come in."""
    position = sum(each.x < neighbour.x for each in neighbours)
    return box.x + (position - (len(neighbours) - 1) / 2) * min(16, box.width * 0.6 / len(neighbours))


def _path(points: Sequence[tuple[float, float]]) -> str:
    parts = [f"M{points[0][0]:.0f} {points[0][1]:.0f}"]
    for (x0, y0), (x1, y1) in pairwise(points):
        if round(x0) != round(x1):
            middle = (y0 + y1) / 2
            parts.append(f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {y1:.0f}")
        elif parts[-1].startswith("V"):
            parts[-1] = f"V{y1:.0f}"
        else:
            parts.append(f"V{y1:.0f}")
    return "".join(parts)
