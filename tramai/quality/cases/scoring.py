"""Compares an answer with the expected one, field by field."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from tramai.quality.cases.conforming import Entries
from tramai.quality.cases.data import as_json, normal

Verdict = Literal["right", "wrong", "invented", "missed"]

NO_ANSWER: Any = object()  # the value of a call that failed, and of a list's item that is not there
_TOLERANCE = 1e-6


class Mark(NamedTuple):
    """The verdict on one value. `path` is "" for an answer that has no fields."""

    path: str
    verdict: Verdict
    expected: Any
    value: Any


def marks(value: Any, expected: Any) -> list[Mark]:
    """`value` is the answer as `plain` gives it, or `NO_ANSWER`. `expected` is a `CheckedCase`'s."""
    return list(_marks(value, expected, ""))


def is_right(value: Any, expected: Any) -> bool:
    return all(each.verdict == "right" for each in _marks(value, expected, ""))


def _marks(value: Any, expected: Any, path: str) -> Iterator[Mark]:
    if isinstance(expected, dict) and expected and not isinstance(expected, Entries):
        for name, each in expected.items():
            field = value.get(name) if isinstance(value, dict) else NO_ANSWER
            yield from _marks(field, each, f"{path}.{name}" if path else name)
    elif isinstance(expected, list) and expected:
        items = value if isinstance(value, list) else [] if value is None or value is NO_ANSWER else None
        if items is None:
            yield Mark(path, "wrong", expected, value)
        else:
            yield from _list_marks(items, expected, path)
    elif value is NO_ANSWER or (value is None and expected is not None):
        yield Mark(path, "wrong" if expected is None or expected == [] else "missed", expected, None)
    elif _equal(value, expected):
        yield Mark(path, "right", expected, value)
    else:
        yield Mark(path, "invented" if expected is None or expected == [] else "wrong", expected, value)


def _list_marks(values: list[Any], expected: list[Any], path: str) -> Iterator[Mark]:
    partners = _partners(values, expected)
    for index, each in enumerate(expected):
        yield from _marks(values[partners[index]] if index in partners else NO_ANSWER, each, path)
    for index in sorted(set(range(len(values))) - set(partners.values())):
        # An item too many counts against the fields that the case gives for its items.
        for mark in _marks(values[index], expected[0], path):
            is_there = mark.value is not None
            yield Mark(mark.path, "invented" if is_there else "wrong", None, mark.value)


def _partners(values: Sequence[Any], expected: Sequence[Any]) -> dict[int, int]:
    """For the index of an expected item, that of its value, so that as much as possible is right."""
    partners, unpaired = {}, defaultdict(list)
    # Items that are the same are paired by lookup, which leaves few for the quadratic search.
    names = {name for each in expected if isinstance(each, dict) for name in each}
    for index, each in enumerate(values):
        scored = {k: v for k, v in each.items() if k in names} if isinstance(each, dict) else each
        unpaired[_lookup_key(scored)].append(index)
    for index, each in enumerate(expected):
        if same := unpaired.get(_lookup_key(each)):
            partners[index] = same.pop()
    rows = [index for index in range(len(expected)) if index not in partners]
    columns = [index for indexes in unpaired.values() for index in indexes]
    if not rows or not columns:
        return partners
    from scipy.optimize import linear_sum_assignment

    fits = [[_fit(values[column], expected[row], len(rows)) for column in columns] for row in rows]
    chosen = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return partners | {rows[row]: columns[column] for row, column in chosen}


def _lookup_key(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((name, _lookup_key(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_lookup_key, value))
    if isinstance(value, float):
        return float(f"{value:.8g}")
    return normal(value) if isinstance(value, str) else value if value.__hash__ else repr(value)


def _fit(value: Any, expected: Any, items: int) -> float:
    """The share of right fields. One wholly right item outweighs any number of partly right ones."""
    rights = [each.verdict == "right" for each in _marks(value, expected, "")]
    return items + 1 if all(rights) else sum(rights) / len(rights)


def _equal(value: Any, expected: Any) -> bool:
    if isinstance(expected, tuple):
        is_as_long = isinstance(value, list) and len(value) == len(expected)
        return is_as_long and all(map(is_right, value, expected))
    if isinstance(expected, dict):
        if not isinstance(value, dict):
            return False
        if not isinstance(expected, Entries):  # a record of which the case gives no field
            return True
        given, wanted = ({normal(key): each for key, each in both.items()} for both in (value, expected))
        return given.keys() == wanted.keys() and all(is_right(given[key], wanted[key]) for key in wanted)
    if isinstance(value, bool) or isinstance(expected, bool):
        return value is expected
    if isinstance(value, int | float | Decimal) and isinstance(expected, int | float | Decimal):
        if isinstance(value, float) or isinstance(expected, float):
            return math.isclose(value, expected, rel_tol=_TOLERANCE)
        return value == expected
    if isinstance(value, str) or isinstance(expected, str):
        value, expected = as_json(value), as_json(expected)
        return isinstance(value, str) and isinstance(expected, str) and normal(value) == normal(expected)
    return bool(value == expected)
