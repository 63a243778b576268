"""Ask pydantic for a type's validator and schemas."""

import copy
import itertools
import sys
from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from tramai_structured.shape import OTHER_NAMES, TAGS, Schema
from tramai_structured.typed_dicts import admit_typed_dicts

_GIVEN = "x-given-schema"
_SECTIONS = ("$defs", "definitions")


def adapt(tp: Any, namespace: Mapping[str, Any] | None) -> tuple[TypeAdapter[Any], Schema, Schema]:
    """The adapter, the schema to show a model, and a fuller schema to read its replies by."""
    try:
        if sys.version_info < (3, 12):
            admit_typed_dicts(tp, namespace or {}, set())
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

    def generate(self, schema: Any, mode: Any = "validation") -> Schema:
        self._given: list[Schema] = []
        result: Schema = self._put_back(super().generate(schema, mode))
        for given, section in itertools.product(self._given, _SECTIONS):
            for name, definition in given.get(section, {}).items():
                if result.setdefault(section, {}).setdefault(name, definition) != definition:
                    raise TypeError(f"two of its schemas define {name!r} differently")
        return result

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        if schema["type"] in ("function-plain", "any") and any(section in result for section in _SECTIONS):
            # A schema that came as data. Pydantic fails on references that it did not make, so hide them.
            self._given.append(copy.deepcopy(result))
            return {_GIVEN: len(self._given) - 1}
        return result

    def _put_back(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._put_back(item) for item in node]
        if not isinstance(node, dict):
            return node
        given = self._given[node[_GIVEN]] if _GIVEN in node else {}
        own = {key: self._put_back(value) for key, value in node.items() if key != _GIVEN}
        return {key: value for key, value in given.items() if key not in _SECTIONS} | own


class _ReadingSchema(_ShownSchema):
    """Adds what JSON Schema does not say: decimals, the tags of unions, and the other names of a field."""

    def generate(self, schema: Any, mode: Any = "validation") -> Schema:
        self._tags: list[str] = []
        result = super().generate(schema, mode)
        return result | {TAGS: self._tags} if self._tags else result

    def tagged_union_schema(self, schema: Any) -> Schema:
        result = super().tagged_union_schema(schema)
        if "discriminator" in result:
            self._tags.append(result["discriminator"]["propertyName"])
        return result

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
