"""A program's values as a model gets them: arguments in a prompt, and the results of tools."""

import dataclasses
import json
import sys
from collections import deque
from collections.abc import Collection
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from tramai.core.messages import Attachment

ATTACHED = "(attached)"

_SCALARS = frozenset({str, int, float, bool, type(None)})
_ATTACHMENT_FIELDS = frozenset(each.name for each in dataclasses.fields(Attachment))


def well_formed(text: str) -> str:
    """Replace each half of a surrogate pair that stands alone, as UTF-8 cannot hold it. PDFs give them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_json(value: Any, indent: int | None = None) -> str:
    """Equal values give equal text, and an attachment is only marked. Raises `ValueError`."""
    if isinstance(value, Attachment):
        value = ATTACHED
    if type(value) not in _SCALARS and (special := parts_of_type(value, (Attachment, set, frozenset))):
        has_files = any(isinstance(each, Attachment) for each in special)
        data = to_jsonable_python(value, fallback=_from_array, bytes_mode="base64" if has_files else "utf8")
        value = _tidied(data, _any().dump_python(value, warnings=False), has_files)
    try:
        return to_json(value, indent=indent, fallback=_from_array).decode()
    except ValueError as error:
        if "surrogate" not in str(error):
            raise
    data = to_jsonable_python(_with_well_formed_keys(value), fallback=_from_array)
    return well_formed(json.dumps(data, ensure_ascii=False, indent=indent, separators=(",", ":")))


def parts_of_type(value: Any, kinds: Any) -> list[Any]:
    """The instances of `kinds` at any depth of `value`, in the order in which JSON has them."""
    found, pending, seen = [], [value], set()
    while pending:
        part = pending.pop()
        if isinstance(part, kinds):
            found.append(part)
        if id(part) not in seen and not _SCALARS.issuperset(map(type, children := _children(part))):
            seen.add(id(part))
            pending += reversed([each for each in children if type(each) not in _SCALARS])
    return found


def in_order(members: Collection[Any]) -> list[Any]:
    """A set's members, in an order that depends on neither the hash seed nor how the set was built."""
    if all(type(each) is int for each in members):
        return list(set(sorted(members)))  # noqa: C414  as Python orders them, which stored prompts rely on
    return sorted(members, key=as_json)


def _children(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, BaseModel):
        fields = type(value).__pydantic_fields__
        return [each for name, each in value if not (name in fields and fields[name].exclude)]
    if hasattr(type(value), "__dataclass_fields__") and not isinstance(value, Attachment):
        return [getattr(value, each.name, None) for each in dataclasses.fields(value)]
    return ()


def _with_well_formed_keys(value: Any) -> Any:
    """Pydantic passes on a broken string as a value, but not as a key."""
    if isinstance(value, dict):
        keys = (well_formed(key) if type(key) is str else key for key in value)
        return dict(zip(keys, map(_with_well_formed_keys, value.values()), strict=True))
    return list(map(_with_well_formed_keys, value)) if type(value) in (list, tuple) else value


@cache
def _any() -> TypeAdapter[Any]:
    return TypeAdapter(Any)


def _tidied(data: Any, original: Any, has_files: bool) -> Any:
    """`original` is `data` as Python values, in which a set can still be told from a list."""
    if isinstance(data, dict):
        if has_files and data.keys() == _ATTACHMENT_FIELDS:
            return ATTACHED
        members = _tidied(list(data.values()), list(_children(original)), has_files)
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
        if isinstance(value, pandas.Series | pandas.Index):
            value = value.to_frame(index=False) if isinstance(value, pandas.Index) else value.to_frame()
        if isinstance(value, pandas.DataFrame):
            return _table(value.astype(object).where(value.notna(), None), pandas)
        if isinstance(value, pandas.Period | pandas.Interval):
            return str(value)
    if (numpy := sys.modules.get("numpy")) is not None and isinstance(value, numpy.ndarray | numpy.generic):
        # `tolist` would give nanoseconds for a date, and 0.10000000149011612 for a small float's 0.1.
        if value.dtype.kind in "Mm":
            return value.astype(str).tolist()
        is_small_float = value.dtype.kind == "f" and value.dtype.itemsize != 8
        return (value.astype(str).astype(float) if is_small_float else value).tolist()
    raise PydanticSerializationError(f"Unable to serialize unknown type: {type(value)}")


def _table(frame: Any, pandas: Any) -> dict[str, Any]:
    """Columns and rows, which names each column once, and loses none that share a name."""
    if not frame.index.equals(pandas.RangeIndex(len(frame))) or frame.index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    return {"columns": list(frame.columns), "rows": frame.astype(object).to_numpy().tolist()}
