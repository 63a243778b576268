"""Walks a Python value beside its JSON, to take marks from it or to put them back."""

import dataclasses
import re
from collections import deque
from collections.abc import Mapping
from datetime import datetime, time, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, RootModel

from tramai.flow.values.marks import SCALARS, Json, Sparse, Zoned, with_mark

_ZONE_FILE = re.compile(r"tzfile\('(?:.*/zoneinfo/)?([^/'][^']*)'\)")


def marked(value: Any, data: Json) -> Json:
    """`data`, which was made of `value`, with its marks. A part that changed its shape has none."""
    if type(value) in SCALARS:
        return data
    if isinstance(value, RootModel):
        return marked(value.root, data)
    if isinstance(data, str):
        zone = _zone_name(value.tzinfo) if isinstance(value, datetime | time) else None
        return with_mark(data, zone) if zone else value if isinstance(value, Zoned) else data
    if isinstance(data, list):
        is_alike = isinstance(value, list | tuple | set | frozenset | deque) and len(value) == len(data)
        if is_alike and not SCALARS.issuperset(map(type, value)):
            return list(map(marked, value, data))
    elif isinstance(data, dict):
        parts = _parts(value)
        inner = {
            name: (marked(key, name), marked(parts[key], data[name])) for key, name in _keys(parts, data)
        }
        data = dict(inner.get(name, (name, part)) for name, part in data.items())
        if unset := _unset(value):
            return with_mark(data, unset)
    return data


def remade(value: Any, data: Json) -> Any:
    """`value`, which was just loaded from `data`, with what the marks say. It may be changed in place."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, RootModel):
        vars(value)["root"] = remade(value.root, data)
    elif isinstance(data, Zoned):
        return _in_zone(value, data) if isinstance(value, datetime | time) else value
    elif isinstance(data, list):
        return _remade_items(value, data)
    elif isinstance(data, dict):
        _remake_parts(value, data)
    return value


def _remade_items(value: Any, data: list[Json]) -> Any:
    if isinstance(value, set | frozenset):  # in another order than its JSON
        zoned = {_parsed(text): text for text in data if isinstance(text, Zoned)}
        return type(value)(remade(item, zoned.get(item)) for item in value)
    if not isinstance(value, list | tuple | deque) or len(value) != len(data):
        return value
    items = list(map(remade, value, data))
    if isinstance(value, tuple):
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    value.clear()
    value.extend(items)
    return value


def _remake_parts(value: Any, data: dict[str, Json]) -> None:
    parts = _parts(value)
    made = {key: (remade(key, name), remade(parts[key], data[name])) for key, name in _keys(parts, data)}
    if isinstance(value, dict):
        items = [made.get(key, (key, part)) for key, part in value.items()]
        value.clear()
        for key, part in items:
            value[key] = part
    elif not isinstance(value, Mapping):
        for key, (_, part) in made.items():
            if part is not parts[key]:
                object.__setattr__(value, key, part)  # it may be frozen
    if isinstance(value, BaseModel) and isinstance(data, Sparse):
        optional = (name for name, field in type(value).model_fields.items() if not field.is_required())
        value.model_fields_set.difference_update(name for name in optional if name in data.unset)


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, BaseModel):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else {}


def _keys(parts: Mapping[Any, Any], data: dict[str, Json]) -> list[tuple[Any, str]]:
    """Each key with its text in the JSON. Keys that are not text are matched by their order."""
    if all(type(key) is str for key in parts):
        return [(key, key) for key in parts if key in data]
    return list(zip(parts, data, strict=True)) if len(parts) == len(data) else []


def _unset(value: Any) -> tuple[str, ...]:
    if isinstance(value, BaseModel):
        return tuple(name for name in type(value).model_fields if name not in value.model_fields_set)
    return value.unset if isinstance(value, Sparse) else ()


def _zone_name(zone: tzinfo | None) -> str | None:
    """zoneinfo has it as `key`, pytz as `zone`, and dateutil only in its `repr`."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or ((found := _ZONE_FILE.fullmatch(repr(zone))) and found[1]) or None


def _parsed(text: str) -> datetime | time:
    return datetime.fromisoformat(text) if "T" in text else time.fromisoformat(text)


def _in_zone(value: datetime | time, text: Zoned) -> datetime | time:
    try:
        zone = ZoneInfo(text.zone)
    except ZoneInfoNotFoundError:
        raise ValueError(f"This machine does not know the time zone {text.zone!r}. Install tzdata.") from None
    if isinstance(value, time):
        return value.replace(tzinfo=zone) if value.tzinfo is None else value
    # In the hour that a clock repeats, the offset tells which of the two is meant.
    for fold in (0, 1):
        if (moved := value.replace(tzinfo=zone, fold=fold)).utcoffset() == value.utcoffset():
            return moved
    return value  # a validator has put it in a zone of its own choice
