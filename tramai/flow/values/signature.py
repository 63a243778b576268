"""What a type is, read from its annotations. Stored runs depend on how this is made.

A JSON Schema would not do: pydantic's releases write different ones, and they hold defaults, which may
come from the environment or the clock.
"""

import dataclasses
import json
import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, WithJsonSchema
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from tramai.flow.values.marks import Json

_LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")
_LIBRARIES = ("pydantic", "pydantic_core", "tramai")  # their classes are known by name, so upgrades are free


def signature(type: Any, names: Mapping[str, Any]) -> Json:
    reader = _Reader(names)
    return [reader.read(type), sorted(reader.definitions.values())]


def without_descriptions(schema: Json) -> Json:
    """So that a new docstring does not strand paused runs."""
    if isinstance(schema, dict):
        return {
            key: without_descriptions(value)
            for key, value in schema.items()
            if key != "description" or type(value) is not str
        }
    return [without_descriptions(value) for value in schema] if isinstance(schema, list) else schema


class _Reader:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = dict(names)
        self.definitions: dict[int, str] = {}  # by identity, so that a recursive type is read once

    def read(self, hint: Any) -> Json:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return self._limited(arguments[0], arguments[1:])
        if origin in (Union, UnionType):
            return {"union": sorted(_text(self.read(each)) for each in arguments)}
        if origin is Literal:
            return {"literal": sorted(map(repr, arguments))}
        if origin is not None:
            return [self.read(origin), *map(self.read, arguments)]
        if hint is None or isinstance(hint, str | typing.ForwardRef):
            return "NoneType" if hint is None else getattr(hint, "__forward_arg__", hint)
        name = getattr(hint, "__name__", type(hint).__name__)
        is_library = getattr(hint, "__module__", "").partition(".")[0] in _LIBRARIES
        if id(hint) not in self.definitions and not is_library:
            self.definitions[id(hint)] = ""
            self.definitions[id(hint)] = _text([name, self._definition(hint)])
        return name

    def _definition(self, hint: Any) -> Json:
        if not isinstance(hint, type):  # an alias or a NewType
            return self.read(getattr(hint, "__value__", None) or getattr(hint, "__supertype__", None))
        if issubclass(hint, Enum):
            return sorted(repr(member.value) for member in hint)
        if issubclass(hint, BaseModel):
            fields = {
                name: [self._limited(field.annotation, field.metadata), field.is_required()]
                for name, field in hint.model_fields.items()
            }
            return [fields, hint.model_config.get("extra")]
        if dataclasses.is_dataclass(hint):
            missing = dataclasses.MISSING
            required = {f.name: f.default is f.default_factory is missing for f in dataclasses.fields(hint)}
        elif is_typeddict(hint):
            required = {name: name in vars(hint)["__required_keys__"] for name in hint.__annotations__}
        else:  # a NamedTuple has these
            defaults = getattr(hint, "_field_defaults", ())
            required = {name: name not in defaults for name in getattr(hint, "_fields", ())}
        hints = self._hints(hint) if required else {}
        return {name: [self.read(hints.get(name)), is_required] for name, is_required in required.items()}

    def _hints(self, kind: type) -> Mapping[str, Any]:
        try:
            return typing.get_type_hints(kind, None, {**self._names, kind.__name__: kind}, True)
        except NameError:  # a local name that only pydantic could find, so its text has to do
            return kind.__annotations__

    def _limited(self, hint: Any, metadata: Iterable[Any]) -> Json:
        limits: dict[str, Json] = {}
        for each in metadata:
            if isinstance(each, WithJsonSchema):
                limits["schema"] = without_descriptions(each.json_schema)
            for holder in each.metadata if isinstance(each, FieldInfo) else [each]:
                found = {name: getattr(holder, name, None) for name in _LIMITS}
                # Not a bound on a date, which may come from the clock.
                limits |= {k: str(v) for k, v in found.items() if isinstance(v, int | float | str | Decimal)}
        return [self.read(hint), limits] if limits else self.read(hint)


def _text(data: Json) -> str:
    return json.dumps(data, sort_keys=True, default=str)
