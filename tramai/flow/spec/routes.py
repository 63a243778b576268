"""A route of a definition, with paths and conditions in place of functions."""

from collections.abc import Callable, Collection
from typing import Any

from tramai.flow.context import StageContext
from tramai.flow.define.nodes import DeclaredRoute
from tramai.flow.spec.conditions import read_condition
from tramai.flow.spec.lookups import read_value, sources_of
from tramai.flow.spec.mistakes import ANYTHING, NAMES, TEXT, Mistakes, Rule, whole, within
from tramai.flow.values import Json

_VALUES = ("send", "remember", "each", "pick")


def _is_names(value: Json) -> bool:
    return isinstance(value, str) or bool(NAMES[1](value) and 0 < len(value) <= 200)


RULES: dict[str, Rule] = {
    "from": TEXT,
    "to": ("a stage's name, or a list of 1 to 200", _is_names),
    "join": TEXT,
    "when": ANYTHING,
    "on_error": ("true, a failure code or a list of codes", lambda v: isinstance(v, bool) or _is_names(v)),
    "limit": whole(1, 1000),
    "description": TEXT,
    **dict.fromkeys(_VALUES, ANYTHING),
}


def read_route(given: Json, stages: Collection[str], place: str, found: Mistakes) -> DeclaredRoute | None:
    """A wrong target becomes END, so that the rest of the graph can still be checked."""
    fields = found.fields(place, given, RULES, ("from", "to"))

    def stage(name: str, at: str, special: str) -> str | None:
        if name == special or (name in stages and name not in ("START", "END")):
            return name
        found.unknown(at, "stage", name, [*stages, special])
        return None

    source = stage(fields["from"], within(place, "from"), "START") if "from" in fields else None
    to, at = fields.get("to", "END"), within(place, "to")
    if isinstance(to, list):
        to = [stage(name, within(at, n), "END") or "END" for n, name in enumerate(to)]
    else:
        to = stage(to, at, "END") or "END"
    join = (stage(fields["join"], within(place, "join"), "END") or "END") if "join" in fields else None
    functions = {key: read_value(fields[key], within(place, key), found) for key in _VALUES if key in fields}
    if "when" in fields:
        functions["when"] = _when(fields["when"], within(place, "when"), found)
    if source is None:
        return None
    return DeclaredRoute(
        source=source,
        to=to,
        join=join,
        on_error=fields.get("on_error", False),
        limit=fields.get("limit"),
        functions=functions,
        place=place,
    )


def _when(given: Json, place: str, found: Mistakes) -> Callable[[Any, StageContext], bool]:
    condition = read_condition(given, place, found)

    def when(value: Any, context: StageContext) -> bool:
        return condition.holds(sources_of(value, context))

    when.__name__ = condition.words[:80]  # the route's label in a drawing
    return when
