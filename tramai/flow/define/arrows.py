"""The arrows of a flow's outline, which Mermaid and the replay both draw."""

from collections import defaultdict, deque
from typing import Literal, NamedTuple

from tramai.flow.values import Json


class Arrow(NamedTuple):
    """`route` is a position among the source's routes, or `None` where a branch ends for want of one."""

    source: str
    target: str
    route: int | None
    kind: Literal["plain", "fork", "join", "error"]
    label: str


def routes_by_source(outline: Json) -> dict[str, list[Json]]:
    routes = defaultdict(list)
    for route in outline["routes"]:
        routes[route["from"]].append(route)
    return routes


def is_last(routes: list[Json]) -> bool:
    """Whether a stage with these routes ends its branch."""
    return all(route["on_error"] for route in routes)


def arrows(outline: Json) -> list[Arrow]:
    """A branch reaches its join by ending, so each stage is followed once for every place it can end at."""
    routes = routes_by_source(outline)
    found: dict[tuple[str, int | None, str], Arrow] = {}
    pending, seen = deque([("START", "END")]), set()
    while pending:
        name, end = place = pending.popleft()
        if name == "END" or place in seen:
            continue
        seen.add(place)
        if is_last(routes[name]):
            found[name, None, end] = Arrow(name, end, None, "plain" if end == "END" else "join", "")
        conditional = False
        for position, route in enumerate(routes[name]):
            label = _label(route, otherwise=conditional)
            conditional |= "when" in route["uses"] and not route["on_error"]
            inner_end = end if route["join"] in (None, "END") else route["join"]
            for to in route["to"] or ["END"]:
                target = inner_end if to == "END" else to
                arrow = Arrow(name, target, position, _kind(route, joins=target != to), label)
                found[name, position, target] = arrow
                pending.append((to, inner_end))
            pending.append((route["join"] or "END", end))
    return list(found.values())


def _kind(route: Json, *, joins: bool) -> Literal["plain", "fork", "join", "error"]:
    return "error" if route["on_error"] else "fork" if route["join"] else "join" if joins else "plain"


def _label(route: Json, *, otherwise: bool) -> str:
    words, codes = [], route["on_error"]
    if codes:
        words.append("on error" if codes is True else f"on {' or '.join(codes)}")
    if "when" in route["uses"]:
        words.append(f"if {route['label']}" if route["label"] else "conditional")
    elif otherwise and not codes:
        words.append("otherwise")
    words += [word for use, word in (("each", "each"), ("pick", "if picked")) if use in route["uses"]]
    return ", ".join(words)
