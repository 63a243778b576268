"""Ask pydantic for a type's validator and schemas."""

import dataclasses
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import typing_extensions
from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from .shape import OTHER_NAMES, Schema


def adapt(tp: Any, namespace: Mapping[str, Any] | None) -> tuple[TypeAdapter[Any], Schema, Schema]:
    """The adapter, the schema to show a model, and a fuller schema to read its replies by."""
    try:
        if sys.version_info < (3, 12):
            _admit_typed_dicts(tp, namespace or {}, set())
        adapter = _new_adapter(tp)
        # A local name hides the module's, so a local type is resolved again even if it seemed complete.
        adapter.rebuild(force=bool(namespace) and "<locals>" in repr(tp), _types_namespace=namespace or {})
        shown = adapter.json_schema(schema_generator=_ShownSchema)
        return adapter, shown, adapter.json_schema(schema_generator=_ReadingSchema)
    except (PydanticUndefinedAnnotation, NameError) as error:
        raise TypeError(
            f"{tp!r} refers to {error.name!r}, which is not defined. "
            "Define or import that name at run time, at the top level of the type's module."
        ) from error
    except (PydanticUserError, SchemaError, TypeError, KeyError, SyntaxError) as error:
        cause = str(error).split("\n")[0].split(". Set `arbitrary")[0].rstrip(".")
        raise TypeError(
            f"{tp!r} cannot be read from JSON: {cause}. Use a pydantic model, dataclass, TypedDict, enum, "
            "literal or scalar, or a collection or union of those."
        ) from error


def _new_adapter(_tp: Any) -> TypeAdapter[Any]:
    # Pydantic looks up forward references among its caller's locals, so this frame keeps none to find.
    return TypeAdapter(_tp)


class _ShownSchema(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012


class _ReadingSchema(_ShownSchema):
    """Adds what JSON Schema does not say: which values are decimals, and the other names of a field."""

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "decimal"}

    def model_fields_schema(self, schema: Any) -> Schema:
        return _name_fields(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _name_fields(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> Schema:
        fields = {field["name"]: field for field in schema["fields"]}
        return _name_fields(super().dataclass_args_schema(schema), fields)


def _name_fields(result: Schema, fields: dict[str, Any]) -> Schema:
    properties = result.get("properties", {})
    for name, field in fields.items():
        alias = field.get("validation_alias") or []
        aliases = (
            [alias]
            if isinstance(alias, str)
            else [p[0] for p in alias if isinstance(p, list) and len(p) == 1]
        )
        if aliases and aliases[0] in properties:
            properties[aliases[0]][OTHER_NAMES] = [*aliases[1:], name]
    return result


def _admit_typed_dicts(tp: Any, namespace: Mapping[str, Any], seen: set[int]) -> None:
    """Pydantic refuses `typing.TypedDict` on Python 3.11, so give each one within `tp` a schema hook."""
    for argument in typing.get_args(tp):
        _admit_typed_dicts(argument, namespace, seen)
    cls = typing.get_origin(tp) or tp
    if not isinstance(cls, type) or id(cls) in seen:
        return
    seen.add(id(cls))
    if typing.is_typeddict(cls) and not hasattr(cls, "__get_pydantic_core_schema__"):
        _add_hook(cls)
    if typing_extensions.is_typeddict(cls) or dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        try:
            hints = typing.get_type_hints(cls, localns={**namespace, cls.__name__: cls})
        except NameError:
            return  # pydantic reports it
        for hint in hints.values():
            _admit_typed_dicts(hint, namespace, seen)
    elif issubclass(cls, BaseModel) and not cls.__pydantic_complete__:
        for field in cls.model_fields.values():
            _admit_typed_dicts(field.annotation, namespace, seen)


def _add_hook(cls: Any) -> None:
    parameters = getattr(cls, "__parameters__", ())
    generic: Any = typing.Generic
    bases = (typing_extensions.TypedDict, *([generic[parameters]] if parameters else []))
    kept = ("__annotations__", "__module__", "__doc__")
    twin: Any = types.new_class(
        cls.__name__, bases, {}, lambda body: body.update({k: getattr(cls, k) for k in kept})
    )
    for name in ("__required_keys__", "__optional_keys__", "__pydantic_config__"):
        if hasattr(cls, name):
            setattr(twin, name, getattr(cls, name))

    def core_schema(source: Any, handler: Any) -> Any:
        arguments = typing.get_args(source)
        return handler(twin[arguments] if arguments else twin)

    cls.__get_pydantic_core_schema__ = staticmethod(core_schema)
