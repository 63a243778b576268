"""Mistakes in where a flow's routes lead."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tramai.flow.define.graph import Vertex


def path_problems(vertices: Mapping[str, Vertex]) -> list[str]:
    if not vertices["START"].edges:
        return ["It has no entry. Add flow.route(START, to=...)."]
    reached = _reached(vertices, ["START"])
    problems = [
        f"{name}: No route leads here. Add one, or remove it." for name in vertices if name not in reached
    ]
    ending = _ending(vertices)
    if stuck := [name for name in vertices if name in reached and name not in ending and name != "START"]:
        problems.append(f"There is no way to end from {', '.join(stuck)}. Add a route to END.")
    for edge in (
        edge for vertex in vertices.values() for edge in vertex.edges if edge.join not in (None, "END")
    ):
        inside = sorted(_reached(vertices, edge.to) - {edge.join})
        culprits = [name for name in inside if any(edge.join in each.to for each in vertices[name].edges)]
        if edge.join in edge.to or culprits:
            problems.append(
                f"{', '.join(culprits) or edge.join}: A branch routes to its join, {edge.join!r}. "
                "Branches reach the join by ending, so remove that route."
            )
    return list(dict.fromkeys(problems))


def _reached(vertices: Mapping[str, Vertex], starts: Iterable[str]) -> set[str]:
    seen: set[str] = set()
    pending: list[str | None] = list(starts)
    while pending:
        name = pending.pop()
        if name is not None and name in vertices and name not in seen:
            seen.add(name)
            pending += [target for edge in vertices[name].edges for target in (*edge.to, edge.join)]
    return seen


def _ending(vertices: Mapping[str, Vertex]) -> set[str]:
    """The stages from which a branch can end."""
    sources = defaultdict(list)
    for name, vertex in vertices.items():
        if all(edge.on_error for edge in vertex.edges):
            sources["END"].append(name)
        for edge in vertex.edges:
            # A route with no known target is reported already.
            for target in [edge.join] if edge.join else edge.to or ["END"]:
                sources[target].append(name)
    ending: set[str] = set()
    pending = ["END"]
    while pending:
        if (name := pending.pop()) not in ending:
            ending.add(name)
            pending += sources[name]
    return ending
