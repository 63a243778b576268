"""Conditions and prompts of a definition that its schemas rule out. Unnoticed, one can skip a sign-off."""

from collections.abc import Iterator, Mapping
from functools import cache

from tramai.flow.define.graph import Graph, Vertex
from tramai.flow.results import Failure
from tramai.flow.spec.conditions import OPS
from tramai.flow.spec.lookups import Path, read_path
from tramai.flow.spec.mistakes import Mistakes, shown, within
from tramai.flow.spec.reach import Reach, Wanted, type_of
from tramai.flow.spec.templates import Template
from tramai.flow.values import Codec, Json

Sources = Mapping[str, Reach]

_ANYTHING = Reach(True)
_SIZED = {"string", "array", "object"}
_NEEDS = {"starts_with": {"string"}, "ends_with": {"string"}, "min_length": _SIZED, "max_length": _SIZED}


def ruled_out(data: Json, graph: Graph, place: str) -> Iterator[str]:
    """`data` is a definition with no mistakes, and `graph` is made of it. Its sub-flows have their own."""
    for position, route in enumerate(data["routes"]):
        if "when" in route:
            vertex = graph.vertices[route["from"]]
            value = _failure() if route.get("on_error") else vertex.output
            at = within(within(within(place, "routes"), position), "when")
            yield from _in_condition(route["when"], _sources(graph, vertex, value), at)
    for name, stage in data["stages"].items():
        vertex, at = graph.vertices[name], within(within(place, "stages"), name)
        fields = stage if isinstance(stage, dict) else {}
        if "validate" in fields:
            sources = _sources(graph, vertex, vertex.output)
            yield from _in_condition(fields["validate"], sources, within(at, "validate"))
        for key in ("prompt", "system"):
            for path in Template(fields[key], at, Mistakes()).paths() if key in fields else ():
                if not _may_be_in_prompt(path, _sources(graph, vertex, vertex.input)):
                    yield f"{within(at, key)}: {_nothing_at(path)}"


@cache
def _failure() -> Codec:
    return Codec(Failure)


def _sources(graph: Graph, vertex: Vertex, value: Codec) -> Sources:
    edges = [edge for source in graph.vertices.values() for edge in source.edges]
    # A join or an error handler has received another stage's input, and a function's is as it was sent.
    has_own = not any(
        vertex.name == edge.join or (edge.on_error and vertex.name in edge.to) for edge in edges
    )
    return {
        "$": Reach(value.stored_schema),
        "$input": Reach(graph.input.stored_schema),
        "$received": Reach(vertex.input.stored_schema) if has_own and vertex.kind == "pause" else _ANYTHING,
        "$session": Reach({"type": "object"}),
        "$notes": Reach({"type": "array"}),
        "$visit": Reach({"type": "integer"}),
    }


def _nothing_at(path: Path) -> str:
    return f"The schemas allow nothing at the path {shown(path.text)}. Check its spelling."


def _in_condition(condition: Json, sources: Sources, place: str) -> Iterator[str]:
    if "not" in condition:
        yield from _in_condition(condition["not"], sources, within(place, "not"))
    for group in ("all", "any"):
        for position, part in enumerate(condition.get(group, ())):
            yield from _in_condition(part, sources, within(within(place, group), position))
    if "op" not in condition:
        return
    texts = [condition.get("path", ""), *([condition["value_from"]] if "value_from" in condition else [])]
    paths = [read_path(text, place, Mistakes()) for text in texts]
    if missing := [path for path in paths if not sources[path.root].allows(path.keys)]:
        yield f"{place}: {_nothing_at(missing[0])}"
    elif "value" in condition and condition["op"] != "exists":
        op, value, path = condition["op"], condition["value"], paths[0]
        if not sources[path.root].allows(path.keys, _matching(op, value)):
            yield (
                f"{place}: By the schemas, {shown(path.text or '$')} {op} {value!r:.80} is always "
                f"{'true' if op in ('ne', '!=') else 'false'}. Check the value and its type."
            )


def _matching(op: str, value: Json) -> Wanted:
    test = OPS["eq" if op in ("ne", "!=") else op][2]
    if op == "contains":
        needed = _SIZED if isinstance(value, str) else {"array"}
    else:
        needed = _NEEDS.get(op) or set(map(type_of, value if op == "in" else [value]))
    return lambda types, choices: (
        not needed.isdisjoint(types) if choices is None else any(test(choice, value) for choice in choices)
    )


def _may_be_in_prompt(path: Path, sources: Sources) -> bool:
    """A bare name is looked up in the stage's input, then in the flow's, and then in the session."""
    if path.text.startswith("$"):
        return sources[path.root].allows(path.keys)
    name, is_declared = path.keys[0], False
    for source in (sources["$"], sources["$input"]):
        if source.allows(path.keys):
            return True
        if source.requires(name):
            return False
        if name == "input":
            return source.allows(path.keys[1:])
        is_declared |= source.allows((name,))
    return not is_declared
