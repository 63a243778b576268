"""From Python values to JSON data, and back."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any, get_args

from pydantic import PydanticUserError, TypeAdapter, ValidationError, WithJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_json, to_jsonable_python

from tramai.core.attachments import Document, Image
from tramai.flow.values.marks import Json, has_marks
from tramai.flow.values.objects import marked, remade
from tramai.flow.values.signature import signature
from tramai_structured.adapter import adapt

_MAX_ERRORS = 5


class Codec:
    """One type, to JSON data and back. Both ways raise a `ValueError` that quotes no value."""

    def __init__(self, type: Any, names: Mapping[str, Any] | None = None) -> None:
        self.type, self._names = type, names or {}
        self._adapter, self.schema, _ = adapt(type, names or None)

    @cached_property
    def signature(self) -> Json:
        return signature(self.type, self._names)

    @property
    def is_data(self) -> bool:
        """Whether the type came as a JSON Schema, which converts nothing."""
        return any(isinstance(each, WithJsonSchema) for each in get_args(self.type))

    @property
    def converts_input(self) -> bool:
        """Whether a validator of the user's sees a value first, so that it may be of any shape."""
        node: Any = None if self.is_data else self._adapter.core_schema
        while node and node["type"] not in ("function-before", "function-wrap", "function-plain"):
            node = node.get("schema")
        return bool(node)

    @cached_property
    def stored_schema(self) -> Json:
        """Of what `dump` gives. Unlike `schema`, it has no aliases, and a model has only its own fields."""
        if self.is_data:
            return self.schema
        try:
            return self._adapter.json_schema(by_alias=False, mode="serialization", schema_generator=_Closed)
        except (PydanticUserError, KeyError):
            return True

    def load(self, data: Json) -> Any:
        """A new object each time, so that no stage can change what another sees."""
        return self._parse(to_json(data), data)

    def accepts(self, data: Json) -> bool:
        try:
            self.load(data)
        except Exception:  # a validator may raise anything
            return False
        return True

    def dump(self, value: Any) -> Json:
        try:
            value = self._adapter.validate_python(value)
        except ValidationError as error:
            raise _worded(error) from None
        text = self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False)
        data = marked(value, from_json(text))
        if (again := self._parse(text, data)) != value:
            hint = "" if type(again) is type(value) else f" It comes back as {type(again).__name__}."
            raise ValueError(
                f"This {type(value).__name__} does not come back equal from JSON.{hint} Annotate its exact "
                "type, give each model of a union a Literal field of its own, and keep secrets, NaN and "
                "excluded fields out of it."
            )
        return data

    def _parse(self, text: bytes, data: Json) -> Any:
        try:
            value = self._adapter.validate_json(text, by_name=True)
        except ValidationError as error:
            raise _worded(error) from None
        return remade(value, data) if has_marks(data) else value


class _Closed(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def model_schema(self, schema: Any) -> dict[str, Json]:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> dict[str, Json]:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Json]:
        return _closed(super().typed_dict_schema(schema))


def _closed(schema: dict[str, Json]) -> dict[str, Json]:
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def _worded(error: ValidationError) -> ValueError:
    found = error.errors(include_input=False, include_url=False)[:_MAX_ERRORS]
    return ValueError("; ".join(f"{'.'.join(map(str, e['loc'])) or error.title}: {e['msg']}" for e in found))


def as_json(value: Any) -> Json:
    """A value of no declared type, such as what a route sends. Its receiver validates it."""
    try:
        data = to_jsonable_python(value, by_alias=False, round_trip=True)
    except ValueError:  # with no type to go by, pydantic takes a file's bytes for text
        data = to_jsonable_python(_with_files_as_json(value), by_alias=False, round_trip=True)
    return marked(value, copied(data))


def _with_files_as_json(value: Any) -> Any:
    if isinstance(value, Image | Document):
        return _files().dump_python(value, mode="json")
    if isinstance(value, Iterator):  # the first try may have used some of it up
        raise ValueError(
            f"This {type(value).__name__} with files in it cannot be written as JSON. Give a list."
        )
    if isinstance(value, list | tuple):
        return [_with_files_as_json(item) for item in value]
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _with_files_as_json(item) for key, item in value.items()}
    return value


@cache
def _files() -> TypeAdapter[Image | Document]:
    return TypeAdapter(Image | Document)


def copied(data: Json) -> Json:
    return from_json(to_json(data))


def exact_json(value: Any, what: str) -> Json:
    """A copy of `value`, which must be plain JSON data already."""
    try:
        data = from_json(to_json(value), allow_inf_nan=False)
    except ValueError:
        data = None
    if data != value:
        raise ValueError(
            f"{what} must be JSON: dictionaries with str keys, lists, str, numbers, bool and None."
        )
    return data
