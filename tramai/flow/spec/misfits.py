"""Routes whose values their targets can never accept. Where the types are too subtle to tell, all fits."""

from collections.abc import Iterator

from tramai.flow.define.graph import Graph
from tramai.flow.spec.reach import ALL_TYPES, Reach
from tramai.flow.values import Codec, Json

# Pydantic reads "5" as a number, and 1 as true.
_ALSO_READ_AS = {"string": {"number", "boolean"}, "number": {"boolean"}, "boolean": {"number"}}


def misfits(graph: Graph, within: str = "") -> Iterator[str]:
    has_forks = any(edge.join for vertex in graph.vertices.values() for edge in vertex.edges)
    inputs = {name: vertex.input for name, vertex in graph.vertices.items()} | {"END": graph.output}
    for source in graph.vertices.values():
        if source.graph is not None:
            yield from misfits(source.graph, f"{within}{source.name}/")
        for edge in source.edges:
            given: dict[str, Json] = {}
            if not edge.on_error and not edge.hooks.keys() & {"send", "each"}:
                # In a fork's branch, END is the end of the branch.
                given = {
                    name: source.output.stored_schema for name in edge.to if name != "END" or not has_forks
                }
            for name, schema in given.items():
                if problem := _misfit(Reach(schema), inputs[name]):
                    yield (
                        f"The route from {within}{source.name} to {name} can never fit: {problem}. "
                        "Change one of the types, or say what the route is to send."
                    )
            if edge.join and edge.join != "END" and _misfit(Reach({"type": "array"}), inputs[edge.join]):
                yield f"The join {within}{edge.join} gets a list of results, which its input can never fit."


def _misfit(given: Reach, target: Codec) -> str | None:
    if target.converts_input:
        return None
    kinds, wanted = _kinds(given), _kinds(Reach(target.schema))
    read_as = set(kinds)
    if not target.is_data:
        read_as.update(*(_ALSO_READ_AS.get(kind, ()) for kind in kinds))
        if "number" in kinds and "'format'" in str(target.schema):  # a time or a duration, in seconds
            read_as.add("string")
    if kinds and read_as.isdisjoint(wanted):
        return f"it sends {' or '.join(kinds)}, and the target takes {' or '.join(wanted) or 'nothing'}"
    if read_as & set(wanted) == {"object"}:
        # A field may be given by its alias or by its name.
        by_alias, by_name = (_missing(given, each) for each in (target.schema, target.stored_schema))
        if by_alias and by_name:
            return f"the target needs {by_name[0]!r}, which it never sends"
    return None


def _kinds(schema: Reach) -> list[str]:
    return [kind for kind in sorted(ALL_TYPES) if schema.allows((), lambda types, _: kind in types)]  # noqa: B023


def _missing(given: Reach, schema: Json) -> list[str]:
    if not isinstance(schema, dict):
        return []
    fields = schema.get("properties", {})
    computed = {name for name, field in fields.items() if isinstance(field, dict) and field.get("readOnly")}
    return [name for name in schema.get("required", ()) if name not in computed and not given.allows((name,))]
