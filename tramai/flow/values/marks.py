"""What plain JSON would lose of a value: a datetime's time zone, and which of a model's fields are unset.

In memory these ride on subclasses of `str` and `dict`, so they follow a value into a join's list or along
a definition's path. In an event the value keeps its shape, and `marks` beside it says where they belong.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, count, pairwise
from types import NoneType
from typing import Any

Json = Any

SCALARS = frozenset((str, int, float, bool, NoneType))


class Zoned(str):
    """The text of a datetime or a time, with the name of its zone."""

    zone: str


class Sparse(dict[str, Json]):
    """All of a model's fields, with the names of those that were left to their defaults."""

    unset: tuple[str, ...]


def with_mark(data: Json, mark: str | list[str] | tuple[str, ...]) -> Json:
    """`mark` is a zone's name for a text, and the unset names for an object."""
    if isinstance(mark, str):
        text = Zoned(data)
        text.zone = mark
        return text
    fields = Sparse(data)
    fields.unset = tuple(mark)
    return fields


def has_marks(data: Json) -> bool:
    if type(data) in SCALARS:
        return False
    if isinstance(data, Zoned | Sparse):
        return True
    if isinstance(data, dict):
        return Zoned in map(type, data) or _any_marked(data.values())
    return isinstance(data, list) and _any_marked(data)


def _any_marked(parts: Any) -> bool:
    return not SCALARS.issuperset(map(type, parts)) and any(map(has_marks, parts))


def marks_of(data: Json) -> list[Json]:
    """Each mark, with the places that have it.

    A place is a position in `_parts`, counted from the place before it. A path for each would be larger
    than many values, and Temporal limits a step's size.
    """
    places: dict[str | tuple[str, ...], list[int]] = {}
    for place, part in enumerate(_parts(data) if has_marks(data) else ()):
        if isinstance(part, Zoned | Sparse):
            places.setdefault(part.zone if isinstance(part, Zoned) else part.unset, [0]).append(place)
    return [
        [mark if isinstance(mark, str) else list(mark), [b - a for a, b in pairwise(found)]]
        for mark, found in places.items()
    ]


def _parts(data: Json) -> Iterator[Json]:
    """The value and all that is in it, keys included, in the order of its text."""
    yield data
    if isinstance(data, dict):
        for key, value in data.items():
            yield key
            yield from _parts(value)
    elif isinstance(data, list):
        for item in data:
            yield from _parts(item)


def with_marks(data: Json, marks: list[Json] | None) -> Json:
    """`data` as it was when `marks_of` gave `marks`."""
    if not marks:
        return data
    by_place, places = {place: mark for mark, gaps in marks for place in accumulate(gaps)}, count()

    def rebuilt(part: Json) -> Json:
        mark = by_place.get(next(places))
        if isinstance(part, dict):
            part = {rebuilt(key): rebuilt(value) for key, value in part.items()}
        elif isinstance(part, list):
            part = [rebuilt(item) for item in part]
        return part if mark is None else with_mark(part, mark)

    return rebuilt(data)


def as_set(data: Json) -> Json:
    """`data` without the fields that were left to their defaults. A list may have been filled in place."""
    if isinstance(data, dict):
        unset = data.unset if isinstance(data, Sparse) else ()
        return {
            key: as_set(value)
            for key, value in data.items()
            if key not in unset or isinstance(value, list | dict)
        }
    return list(map(as_set, data)) if isinstance(data, list) else data


def stored(key: str, value: Json) -> dict[str, Json]:
    """The part of an event's data that holds `value`. An event has one such value at most."""
    return {key: value, "marks": marks_of(value)} if has_marks(value) else {key: value}


def restored(data: Mapping[str, Json], key: str) -> Json:
    """The value that `stored` put in an event's data."""
    return with_marks(data[key], data.get("marks"))
