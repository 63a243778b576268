"""`{path, op, value}`, and `all`, `any` and `not` of those."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from tramai.flow.spec.lookups import MISSING, Sources, read_path
from tramai.flow.spec.mistakes import ANYTHING, FLAG, LIST, TEXT, Mistakes, Rule, within
from tramai.flow.values import Json


@dataclass(frozen=True, slots=True)
class Condition:
    holds: Callable[[Sources], bool]
    words: str  # for a drawing, and for a model whose answer failed it


def _is_number(value: Json) -> bool:
    return type(value) in (int, float)


def _same(left: Json, right: Json) -> bool:
    """As in JSON, where true is not 1."""
    if left != right:
        return False
    if isinstance(left, dict):
        return all(_same(left[key], right[key]) for key in left)
    if isinstance(left, list):
        return all(map(_same, left, right))
    return isinstance(left, bool) == isinstance(right, bool)


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Json, Json], bool]:
    return lambda a, b: (_is_number(a) if _is_number(b) else isinstance(a, str)) and compare(a, b)


def _contains(whole: Json, part: Json) -> bool:
    if isinstance(whole, list):
        return any(_same(item, part) for item in whole if item == part)
    return isinstance(whole, str | dict) and isinstance(part, str) and part in whole


_ORDERED: Rule = ("a number or a string", lambda value: _is_number(value) or isinstance(value, str))
_COUNT: Rule = ("a whole number of 0 or more", lambda value: type(value) is int and value >= 0)

# Each has its sign or words, what `value` must be, and its test.
OPS: dict[str, tuple[str, Rule, Callable[[Json, Json], bool]]] = {
    "eq": ("==", ANYTHING, _same),
    "ne": ("!=", ANYTHING, lambda a, b: not _same(a, b)),
    "lt": ("<", _ORDERED, _ordered(operator.lt)),
    "le": ("<=", _ORDERED, _ordered(operator.le)),
    "gt": (">", _ORDERED, _ordered(operator.gt)),
    "ge": (">=", _ORDERED, _ordered(operator.ge)),
    "in": ("is one of", LIST, lambda a, b: _contains(b, a)),
    "contains": ("contains", ANYTHING, _contains),
    "starts_with": ("starts with", TEXT, lambda a, b: isinstance(a, str) and a.startswith(b)),
    "ends_with": ("ends with", TEXT, lambda a, b: isinstance(a, str) and a.endswith(b)),
    "min_length": ("has length >=", _COUNT, lambda a, b: isinstance(a, str | list | dict) and len(a) >= b),
    "max_length": ("has length <=", _COUNT, lambda a, b: isinstance(a, str | list | dict) and len(a) <= b),
    "exists": ("exists:", FLAG, lambda a, b: (a is not MISSING and a is not None) == b),
}
OPS |= {op[0]: op for op in OPS.values() if not op[0][0].isalpha()}

RULES = {"path": TEXT, "op": TEXT, "value": ANYTHING, "value_from": TEXT}
_WRONG = Condition(lambda _: False, "")


def read_condition(given: Json, place: str, found: Mistakes) -> Condition:
    group = next((key for key in ("all", "any", "not") if isinstance(given, dict) and key in given), None)
    if group is None:
        return _comparison(given, place, found)
    several: Rule = ("a list of conditions", lambda value: isinstance(value, list) and value)
    if group not in found.fields(place, given, {group: ANYTHING if group == "not" else several}):
        return _WRONG
    place = within(place, group)
    if group == "not":
        inner = read_condition(given["not"], place, found)
        return Condition(lambda sources: not inner.holds(sources), f"not ({inner.words})")
    parts = [read_condition(each, within(place, n), found) for n, each in enumerate(given[group])]
    combine, word = (all, " and ") if group == "all" else (any, " or ")
    words = word.join(part.words for part in parts)
    return Condition(lambda sources: combine(part.holds(sources) for part in parts), f"({words})")


def _comparison(given: Json, place: str, found: Mistakes) -> Condition:
    fields = found.fields(place, given, RULES, ("op",))
    path = read_path(fields.get("path", ""), within(place, "path"), found)
    if (op := fields.get("op")) not in OPS:
        if op is not None:
            found.unknown(within(place, "op"), "op", op, OPS)
        return _WRONG
    sign, rule, test = OPS[op]
    subject = "the output" if path.text in ("", "$") else path.text
    if "value_from" in given:
        if "value" in given or op == "exists":
            beside = '"value"' if "value" in given else 'the op "exists"'
            found.add(within(place, "value_from"), f"This cannot stand beside {beside}. Keep one.")
        other = read_path(fields.get("value_from", ""), within(place, "value_from"), found)

        def holds(sources: Sources) -> bool:
            if (wanted := other.find(sources)) is MISSING or not rule[1](wanted):
                return sign == "!="
            return test(path.find(sources), wanted)

        return Condition(holds, f"{subject} {sign} {other.text}")
    value = {"value": fields["value"]} if "value" in fields else {"value": True} if op == "exists" else {}
    wanted = found.fields(place, value, {"value": rule}, ("value",)).get("value")
    return Condition(
        lambda sources: test(path.find(sources), wanted),
        f"{subject} {sign} {to_json(wanted).decode()}",
    )
