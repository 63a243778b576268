"""Stores each large value of a run once, and a value that grew as what was added to it.

A packed record has `values` beside its `data`. Each entry is `[base, content, has_references]`, and takes the
run's next number. `base` is the number of the value that `content` is appended to, or null. `{"$": number}`
stands for an entry. A record with no `values` is a plain event, as all are in version 1.
"""

from typing import Any, NamedTuple

from pydantic_core import to_json, to_jsonable_python

from tramai.flow.values import Json
from tramai.flow.values.appends import json_text

_LARGE = 96  # bytes of JSON. A reference would save little on less.
_HEAD = _LARGE - 1  # what a large value has in common with all that grow out of it
_MANY_ITEMS = 32
_DEEPEST = 16  # each level reads its values' text once more, so deeper ones are not taken apart
_RECENT = 8  # values with the same head that may each be growing, as in parallel branches
_NUMBERS = frozenset((int, float, bool, type(None)))  # never large enough for a reference


class _Known(NamedTuple):
    text: bytes
    length: int
    number: int


class Values:
    """The entries of one run. Values that are read share their parts, so they must not be changed."""

    def __init__(self) -> None:
        self.entries: list[Json] = []
        self.outgrown: set[int] = set()

    def unpack(self, data: Json, entries: list[Json]) -> Json:
        for base, content, has_references in entries:
            value = self._parts(content) if has_references else content
            if base is not None:
                self.outgrown.add(base)
                value = self.entries[base] | value if isinstance(value, dict) else self.entries[base] + value
            self.entries.append(value)
        return self._parts(data)

    def _parts(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._whole(item) for key, item in value.items()}
        return [self._whole(item) for item in value]

    def _whole(self, value: Json) -> Json:
        if isinstance(value, dict) and len(value) == 1 and "$" in value:
            return self.entries[value["$"]]
        return self._parts(value) if isinstance(value, dict | list) else value


class Packer:
    """Packs the events that follow those which gave `earlier`.

    Values are compared as JSON text, because 1 == True == 1.0, and the order of keys matters.
    """

    def __init__(self, earlier: Values) -> None:
        self._count = len(earlier.entries)
        self._numbers: dict[bytes, int] = {}
        self._recent: dict[bytes, list[_Known]] = {}  # by head, the newest last
        self._new: list[Json] = []
        for number, value in enumerate(earlier.entries):
            if number not in earlier.outgrown:
                self._remember(_Known(to_json(value), len(value), number), is_whole=True)

    def pack(self, record: dict[str, Any]) -> bytes:
        """The record as a line. If it is not JSON, entries that were numbered go with the next one."""
        if not _NUMBERS.issuperset(map(type, record["data"].values())):
            record = record | {"data": self._parts(record["data"], 0)}
        line = to_json(record)
        if self._new or b'{"$":' in line:
            line, self._new = to_json(record | {"values": self._new}), []
        return line

    def _parts(self, value: Any, depth: int) -> Json:
        if isinstance(value, dict):
            return {key: self._pack(item, depth + 1) for key, item in value.items()}
        return [self._pack(item, depth + 1) for item in value]

    def _pack(self, value: Any, depth: int) -> Json:
        if type(value) in _NUMBERS:
            return value
        if depth == 1 and isinstance(value, dict) and len(value) <= 2 and "$" not in value:
            return self._parts(value, depth)  # such as a session's changes, whose text need not be made twice
        text = json_text(value)
        if len(text) < _LARGE and b'{"$":' not in text:
            return value
        if not isinstance(value, str | list | dict):
            return self._pack(to_jsonable_python(value), depth)
        base = self._base_of(text, value)
        number = base.number if base and len(base.text) == len(text) else None
        if number is not None or (base is None and (number := self._numbers.get(text)) is not None):
            return {"$": number}
        added = value if base is None else _after(value, base.length)
        is_plain = isinstance(added, str) or depth >= _DEEPEST
        content = added if is_plain else self._parts(added, depth)
        packed = text if is_plain else to_json(content)
        is_wrapper = 2 * len(packed) < len(text) and len(value) < _MANY_ITEMS
        if base is None and is_wrapper and not packed.startswith(b'{"$":'):
            return content  # little of it is new, so as an entry it would cost more to read than it saves
        self._new.append([base and base.number, content, not is_plain and b'{"$":' in packed])
        if base is not None and base in (recent := self._recent.get(text[:_HEAD], [])):
            recent.remove(base)
        self._remember(_Known(text, len(value), self._count), is_whole=base is None)
        self._count += 1
        return {"$": self._count - 1}

    def _base_of(self, text: bytes, value: Any) -> _Known | None:
        """The longest recent value that this one equals, or starts with."""
        ends = b"" if isinstance(value, str) else b",]}"  # or else [1, 2] would be the start of [1, 23]
        found = None
        for known in self._recent.get(text[:_HEAD], ()):
            end = len(known.text) - 1
            if (
                (found is None or known.length > found.length)
                and text.startswith(memoryview(known.text)[:end])
                and (not ends or text[end] in ends)
            ):
                found = known
        return found

    def _remember(self, known: _Known, *, is_whole: bool) -> None:
        if is_whole:
            self._numbers[known.text] = known.number
        recent = self._recent.setdefault(known.text[:_HEAD], [])
        recent.append(known)
        del recent[:-_RECENT]


def _after(value: Any, length: int) -> Any:
    return dict(list(value.items())[length:]) if isinstance(value, dict) else value[length:]
