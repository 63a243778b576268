"""A stage's own copy of a session's value, and what the stage made of it.

A run may append to a list with every step. So each item is kept once, and is written as JSON as seldom as
can be, or a step's time would follow the length of the list.
"""

from operator import is_
from typing import Any

from pydantic_core import from_json, to_json

from tramai.flow.values.marks import SCALARS, Json

NEW = object()


class _Grown(list[Json]):
    """A list that a step appended to. Like every value in a run's session, it is never changed."""

    text: bytes | None = None  # only the newest has it, as a run holds on to them all
    is_flat = False  # whether no item can be changed, so that a copy may share them


def json_text(value: Json) -> bytes:
    return (value.text if isinstance(value, _Grown) else None) or to_json(value)


class Original:
    """A session's value as a step was given it."""

    def __init__(self, value: Json) -> None:
        self.value, self._text = value, json_text(value)

    def copy(self) -> Json:
        return (
            list(self.value)
            if isinstance(self.value, _Grown) and self.value.is_flat
            else from_json(self._text)
        )

    def kept_in(self, copy: Any) -> Json:
        """The value if `copy` is the same, a list that shares its items if `copy` adds to it, or `NEW`."""
        old = self.value
        try:
            if type(copy) is list and isinstance(old, _Grown) and _shares_start(copy, old):
                added = copy[len(old) :]
                text = to_json(added)
                items = from_json(text, allow_inf_nan=False)
                if items != added:
                    return NEW
                return (
                    self._grown(items, b",".join((memoryview(self._text)[:-1], text[1:]))) if added else old
                )
            kept = self._kept_by_text(to_json(copy))
        except ValueError:
            return NEW
        return kept if kept == copy else NEW  # a tuple or a date has the text of a list or a str

    def _kept_by_text(self, text: bytes) -> Json:
        """Texts are compared, because 1 == True == 1.0."""
        end = len(self._text) - 1
        if text == self._text:
            return self.value
        if (
            isinstance(self.value, list)
            and text.startswith(memoryview(self._text)[:end])
            and text[end : end + 1] == b","
        ):
            return self._grown(from_json(b"[" + text[end + 1 :], allow_inf_nan=False), text)
        return NEW

    def _grown(self, added: list[Json], text: bytes) -> _Grown:
        old, items = self.value, _Grown(self.value)
        items += added
        if isinstance(old, _Grown):
            old.text, items.is_flat = None, old.is_flat and _is_flat(added)
        else:
            items.is_flat = _is_flat(items)
        items.text = text
        return items


def _shares_start(items: list[Any], start: list[Json]) -> bool:
    return len(items) >= len(start) and all(map(is_, items, start))


def _is_flat(items: list[Json]) -> bool:
    return SCALARS.issuperset(map(type, items))
