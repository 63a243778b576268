"""Reads what a case gives as a type, by its JSON Schema. Unlike validation, it lets fields be absent."""

import contextlib
import datetime
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from tramai.core.checks import suggest
from tramai.quality.cases.data import normal
from tramai.quality.cases.tables import GROUPED, MaybeGrouped, folded
from tramai_structured.shape import OTHER_NAMES

Schema = Mapping[str, Any]

_NUMBER = "a number, written like 1234.5 with no unit or grouping"
# By a schema's format or type: the Python type, and how to ask for it.
_SCALARS: Mapping[str, tuple[type, str]] = {
    "integer": (int, "a whole number, written like 1234 with no unit or grouping"),
    "number": (float, _NUMBER),
    "decimal": (Decimal, _NUMBER),
    "boolean": (bool, "true or false"),
    "date": (datetime.date, "a date, written like 2024-01-31"),
    "date-time": (datetime.datetime, "a date and time, written like 2024-01-31T09:30:00"),
    "time": (datetime.time, "a time, written like 09:30:00"),
    "duration": (datetime.timedelta, "a duration, written like PT90M"),
    "uuid": (UUID, "a UUID"),
    "string": (str, "text"),
}
# With three digits after it, a comma may group thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d{1,2}|\d{4,})")
_DIGITS = re.compile(r"[-+]?[\d.]+")


class Entries(dict[str, Any]):
    """A `dict[str, T]`. A record may give only some of its fields, but this is meant whole."""


class Conformer:
    """Records come back as dictionaries by field name, and tuples of a fixed length as tuples."""

    def __init__(self, schema: Schema) -> None:
        self._root = schema

    def read(self, value: Any, name: str, *, is_text: bool) -> Any:
        """`value` is plain data, from a table if `is_text`. Raises a `ValueError` that starts with `name`."""
        return self._read(value, self._root, name, is_text)

    def has_field(self, name: str) -> bool:
        """Whether the type is a record with that field, or a union with such a record."""
        root = self._resolved(self._root)
        options = root.get("anyOf") or root.get("oneOf") or [root]
        return any(folded(name) in map(folded, _fields(self._resolved(each))) for each in options)

    def _read(self, value: Any, schema: Schema | bool, name: str, is_text: bool) -> Any:
        if isinstance(schema, bool):
            return _untyped(value)
        schema = self._resolved(schema)
        kind = schema.get("type")
        if isinstance(kind, list):
            return self._any_of(value, [{**schema, "type": each} for each in kind], name, is_text)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return self._any_of(value, options, name, is_text)
        if "enum" in schema or "const" in schema:
            return _choice(value, schema.get("enum") or [schema.get("const")], name)
        if kind is None or (kind == "null" and value is None):
            return _untyped(value)
        if value is None:
            raise ValueError(f"{name} is empty, and its type does not allow None.")
        if kind not in ("object", "array"):
            return _scalar(value, schema["format"] if schema.get("format") in _SCALARS else kind, name)
        if is_text and isinstance(value, str):
            with contextlib.suppress(ValueError):
                value, is_text = json.loads(value), False
        if kind == "object" and isinstance(value, dict):
            return self._object(value, schema, name, is_text)
        if kind == "array" and isinstance(value, list):
            return self._array(value, schema, name)
        wanted = 'a JSON list, such as ["a", "b"]' if kind == "array" else "a JSON object with its fields"
        raise ValueError(f"{name} must be {wanted}, not {_shown(value)}.")

    def _resolved(self, schema: Schema) -> Schema:
        while "$ref" in schema:
            steps, schema = schema["$ref"].split("/")[1:], self._root
            for step in steps:
                schema = schema[step]
        return schema

    def _any_of(self, value: Any, options: list[Any], name: str, is_text: bool) -> Any:
        readings, errors = [], []
        for option in options:
            try:
                readings.append(self._read(value, option, name, is_text))
            except ValueError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        unchanged = [each for each in readings if type(each) is type(value) and each == value]
        return (unchanged or readings)[0]

    def _object(self, value: dict[str, Any], schema: Schema, name: str, is_text: bool) -> dict[str, Any]:
        others = schema.get("additionalProperties", "properties" not in schema)
        if "properties" not in schema:
            return Entries({k: self._read(v, others, f"{name}.{k}", is_text) for k, v in value.items()})
        fields = _fields(schema)
        loosely = {folded(key): each for key, each in fields.items()}
        record = {}
        for key, given in value.items():
            own_name, field = fields.get(key) or loosely.get(folded(key)) or (key, others)
            if field is False:
                raise ValueError(f"{name} has no field {key!r}. {suggest(key, fields)}")
            record[own_name] = self._read(given, field, f"{name}.{own_name}", is_text)
        if not record and schema.get("required"):
            raise ValueError(f"{name} gives no field, so any answer would be right.")
        return record

    def _array(self, value: list[Any], schema: Schema, name: str) -> list[Any] | tuple[Any, ...]:
        if (places := schema.get("prefixItems")) is None:
            return [self._read(each, schema.get("items", True), name, False) for each in value]
        if len(places) != len(value):
            raise ValueError(f"{name} must have {len(places)} items, not {len(value)}.")
        return tuple(self._read(each, place, name, False) for each, place in zip(value, places, strict=True))


def _fields(schema: Schema) -> dict[str, tuple[str, Any]]:
    """By each of a field's names, aliases included: its name in Python, and its schema."""
    fields: dict[str, tuple[str, Any]] = {}
    for key, field in schema.get("properties", {}).items():
        names = [key, *(field.get(OTHER_NAMES, ()) if isinstance(field, dict) else ())]
        fields |= dict.fromkeys(names, (names[-1], field))
    return fields


def _untyped(value: Any) -> Any:
    """With no type to say otherwise, an empty dictionary means an empty one, and not "any fields"."""
    if isinstance(value, dict):
        return {key: _untyped(each) for key, each in value.items()} if value else Entries()
    return [_untyped(each) for each in value] if isinstance(value, list) else value


def _choice(value: Any, choices: list[Any], name: str) -> Any:
    if equal := [each for each in choices if each == value]:
        return next((each for each in equal if type(each) is type(value)), equal[0])  # since True == 1
    if value is None:
        raise ValueError(f"{name} is empty, and its type does not allow None.")
    alike = [each for each in choices if each is not None and normal(str(each)) == normal(str(value))]
    if len(alike := alike or [each for each in choices if _spells(value, each)]) == 1:
        return alike[0]
    raise ValueError(f"{name} cannot be {_shown(value)}. {suggest(str(value), map(str, choices))}")


def _spells(value: Any, choice: Any) -> bool:
    """Whether `value` is another spelling of a number or a bool, such as the 2.0 or yes of a spreadsheet."""
    kind = {bool: "boolean", int: "integer", float: "number"}.get(type(choice))
    try:
        return kind is not None and _scalar(value, kind, "") == choice
    except ValueError:
        return False


def _scalar(value: Any, kind: str, name: str) -> Any:
    python_type, wanted = _SCALARS.get(kind, (type(None), "empty"))
    if type(value) is python_type or (kind == "string" and not isinstance(value, int | float | list | dict)):
        return value  # a string's schema also stands for paths, URLs and the like
    text = value.strip() if isinstance(value, str) else ""
    if python_type in (float, Decimal) and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    is_misread = (
        isinstance(value, bool | MaybeGrouped)
        or (python_type is int and GROUPED.fullmatch(text))
        or (kind in ("date", "date-time") and _DIGITS.fullmatch(text or str(value)))  # as seconds since 1970
    )
    if not is_misread:
        with contextlib.suppress(ValidationError):
            return _adapter(python_type).validate_python(text or value)
    raise ValueError(f"{name} must be {wanted}, not {_shown(value)}.")


@cache
def _adapter(python_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(python_type)


def _shown(value: Any) -> str:
    return text if len(text := repr(value)) <= 60 else f"{text[:60]}..."
