"""A program's values as a model gets them: arguments in a prompt, and the results of tools."""

import contextlib
import dataclasses
import json
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from tramai.core.messages import Attachment

ATTACHED = "(attached)"

_MAX_DEPTH = 200
_QUICK_LEVELS = 16
_PLAIN_LEVELS = 2  # below these, each object is opened once, as a value that holds itself would multiply
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SPECIAL = (Attachment, set, frozenset)
_ATTACHMENT_FIELDS = frozenset(each.name for each in dataclasses.fields(Attachment))


def well_formed(text: str) -> str:
    """Replace each half of a surrogate pair that stands alone, as UTF-8 cannot hold it. PDFs give them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_json(value: Any, indent: int | None = None) -> str:
    """Equal values give equal text, and an attachment is only marked. Raises `ValueError`."""
    text = None
    # The slower way below may succeed, or else raises the same. The `TypeError` is for pandas' NaT.
    with contextlib.suppress(ValueError, TypeError):
        text = to_json(value, indent=indent, fallback=_from_array).decode()
        if not (("[" in text or '"media_type"' in text) and _may_hold(value, _SPECIAL)):
            return text
    has_files = bool(attachments_within(value))
    if _within(value, Iterator):  # It is used up by now, and would be written as an empty list.
        if text is None or has_files:
            raise ValueError("an iterator in it can be read only once, so make that a list")
        return text
    value = _writable(value, _MAX_DEPTH)
    try:
        data = to_jsonable_python(value, fallback=_from_array, bytes_mode="base64" if has_files else "utf8")
    except TypeError as error:
        raise ValueError(str(error)) from None
    with contextlib.suppress(TypeError):  # A set of objects cannot be dumped as a set of dictionaries.
        value = _any().dump_python(value, warnings=False)
    data = _tidied(data, value, has_files)
    with contextlib.suppress(PydanticSerializationError):  # it refuses half a surrogate pair
        return to_json(data, indent=indent).decode()
    separators = (",", ":") if indent is None else None
    return well_formed(json.dumps(data, ensure_ascii=False, indent=indent, separators=separators))


def attachments_within(value: Any) -> list[Attachment]:
    """Those at any depth, as in a dataclass or beside text in a list, in the order in which JSON has them."""
    return _within(value, Attachment)


def _within(value: Any, kind: type) -> list[Any]:
    found, pending, seen = [], [value] if _may_hold(value, (kind,)) else [], set()
    while pending:
        if isinstance(part := pending.pop(), kind):
            found.append(part)
        elif id(part) not in seen:
            seen.add(id(part))
            pending += reversed(_children(part))
    return found


def _may_hold(value: Any, kinds: tuple[type, ...]) -> bool:
    """A quick look, a whole level at a time, since most values hold nothing but plain data."""
    level = [value]
    for depth in range(_QUICK_LEVELS):
        types: set[Any] = set(map(type, level)) - _SCALARS
        if not types:
            return False
        below: list[Any] = []
        for kind in types:
            if issubclass(kind, kinds):
                return True
            owners: Iterable[Any] = [each for each in level if type(each) is kind]
            if depth >= _PLAIN_LEVELS:
                owners = {id(each): each for each in owners}.values()
            below += chain.from_iterable(map(_opener(kind), owners))
        level = below
    return True


def in_order(members: Collection[Any]) -> list[Any]:
    """A set's members, in an order that depends on neither the hash seed nor how the set was built."""
    if all(type(each) is int for each in members):
        return list(set(sorted(members)))  # noqa: C414  as Python orders them, which stored prompts rely on
    return sorted(members, key=as_json)


def _children(value: Any) -> list[Any]:
    kind: Any = type(value)
    return list(_opener(kind)(value))


@lru_cache(maxsize=1024)
def _opener(kind: Any) -> Callable[[Any], Iterable[Any]]:
    """Gives the members that JSON has of a value of this type."""
    if issubclass(kind, dict):
        return dict.values
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return iter
    if issubclass(kind, BaseModel):
        hidden = {name for name, field in kind.model_fields.items() if field.exclude}
        if hidden or kind.model_config.get("extra") == "allow":
            return lambda model: [each for name, each in model if name not in hidden]
        return lambda model: vars(model).values()
    names = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return lambda value: [getattr(value, name, None) for name in names]


def _writable(value: Any, levels: int) -> Any:
    """Without what pydantic fails on: a broken string as a key, and pandas' NaT, which poses as a date."""
    if not levels:
        raise ValueError("it is nested too deeply, or holds itself")
    if isinstance(value, dict):
        keys = (well_formed(key) if type(key) is str else key for key in value)
        return dict(zip(keys, _writable(list(value.values()), levels), strict=True))
    if type(value) in (list, tuple):
        return [_writable(each, levels - 1) for each in value]
    return None if value is getattr(sys.modules.get("pandas"), "NaT", None) else value


@cache
def _any() -> TypeAdapter[Any]:
    return TypeAdapter(Any)


def _tidied(data: Any, original: Any, has_files: bool) -> Any:
    """`original` is `data` as Python values, in which a set can still be told from a list."""
    if isinstance(data, dict):
        if has_files and data.keys() - {"kind"} == _ATTACHMENT_FIELDS:  # a URL in a model has a kind too
            return ATTACHED
        members = _tidied(list(data.values()), _children(original), has_files)
        return dict(zip(data, members, strict=True))
    if not isinstance(data, list):
        return data
    if isinstance(original, set | frozenset):
        is_nested = all(isinstance(each, frozenset) for each in original)
        return in_order([_tidied(each, frozenset() if is_nested else None, has_files) for each in data])
    originals = _children(original)
    if len(originals) != len(data):  # a serializer of the user's gave JSON another shape
        originals = [None] * len(data)
    return [_tidied(each, other, has_files) for each, other in zip(data, originals, strict=True)]


def _from_array(value: Any) -> Any:
    """The plain form of a numpy or pandas value. There is none unless the program has imported them."""
    if (pandas := sys.modules.get("pandas")) is not None:
        if value is pandas.NA:
            return None
        if isinstance(value, pandas.api.extensions.ExtensionArray):  # as `unique()` gives
            return _cells(pandas.Series(value))
        if isinstance(value, pandas.Series | pandas.Index):
            value = value.to_frame(index=False) if isinstance(value, pandas.Index) else value.to_frame()
        if isinstance(value, pandas.DataFrame):
            return _table(value, pandas)
        if isinstance(value, pandas.Period | pandas.Interval | pandas.api.extensions.ExtensionDtype):
            return str(value)
    if (numpy := sys.modules.get("numpy")) is not None and isinstance(value, numpy.dtype):
        return str(value)
    if numpy is not None and isinstance(value, numpy.ndarray | numpy.generic):
        # `tolist` would give nanoseconds for a date, and 0.10000000149011612 for a small float's 0.1.
        if value.dtype.kind in "Mm":
            return value.astype(str).tolist()
        is_small_float = value.dtype.kind == "f" and value.dtype.itemsize != 8
        plain = (value.astype(str).astype(float) if is_small_float else value).tolist()
        return _writable(plain, _MAX_DEPTH) if value.dtype.kind == "O" else plain
    raise PydanticSerializationError(f"Unable to serialize unknown type: {type(value)}")


def _table(frame: Any, pandas: Any) -> dict[str, Any]:
    """Columns and rows, which names each column once, and loses none that share a name."""
    if not frame.index.equals(pandas.RangeIndex(len(frame))) or frame.index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    columns = [_cells(column) for _, column in frame.items()]
    return {"columns": list(frame.columns), "rows": list(zip(*columns, strict=True))}


def _cells(column: Any) -> list[Any]:
    """With `None` for each kind of missing value."""
    values = _from_array(column.to_numpy()) if column.dtype.kind == "f" else column.tolist()
    return [None if is_missing else each for each, is_missing in zip(values, column.isna(), strict=True)]
