"""Keep the readers of the types used last."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, get_args, get_origin

from tramai_structured.reader import Reader


class _Key:
    """Carries a type past the cache's comparison, and keeps alive whatever its key knows by id."""

    __slots__ = ("type",)

    def __init__(self, type: Any) -> None:
        self.type = type

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


def reader_for(tp: Any) -> Reader:
    return _class_reader(tp) if isinstance(tp, type) else _form_reader(type_key(tp), _Key(tp))


def type_key(tp: Any) -> Hashable:
    """Types compare too loosely to be keys: `int | str` equals `str | int`, and 1 equals True."""
    if isinstance(tp, type):
        return tp
    if arguments := get_args(tp):
        return (get_origin(tp), *map(type_key, arguments))
    try:
        hash(tp)
    except TypeError:
        return id(tp)
    return tp.__class__, tp, repr(tp)


_class_reader = lru_cache(maxsize=256)(Reader)


@lru_cache(maxsize=256)
def _form_reader(key: Hashable, held: _Key) -> Reader:
    return Reader(held.type)
