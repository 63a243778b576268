"""The fast path's test, run in pydantic's core: is this text JSON that `conform` would leave alone?"""

from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, to_json
from pydantic_core import core_schema as core

from tramai_structured.shape import TEMPORAL, Schema, Shape, choices_of, kinds_of

_SCALARS: dict[str, CoreSchema] = {
    "any": core.any_schema(),
    "null": core.none_schema(),
    "boolean": core.bool_schema(strict=True),
    "integer": core.int_schema(strict=True),
    "number": core.float_schema(strict=True),
}


class ExactCheck:
    def __init__(self, shape: Shape, echo: Schema) -> None:
        self._echo = echo
        self._definitions: dict[str, Any] = {}
        root = self._shape(shape)
        self._validate = SchemaValidator(
            core.definitions_schema(root, list(self._definitions.values()))
        ).validate_json

    def passes(self, text: str) -> bool:
        try:
            data = self._validate(text)
        except ValidationError:
            return False
        again = to_json(data).decode()
        # A repeated key leaves the data a colon short, unless an escaped colon makes up for it.
        return (
            again.count(":") == text.count(":")
            and "\\u003" not in text
            and "NaN" not in again
            and "Infinity" not in again
            and (not data or data != self._echo)
        )

    def _shape(self, shape: Shape) -> CoreSchema:
        if shape.is_any or not shape.kinds:  # an empty enum has no kind, and validation refuses any value
            return core.any_schema()
        choices: list[Any] = [
            self._option(shape.at([option]), kind)
            for option in shape.options
            for kind in sorted(kinds_of(option))
            if kind != "null" or len(shape.kinds) == 1
        ]
        schema = choices[0] if len(choices) == 1 else core.union_schema(choices, mode="left_to_right")
        return core.nullable_schema(schema) if shape.takes_null else schema

    def _option(self, shape: Shape, kind: str) -> CoreSchema:
        option = shape.options[0]
        if kind == "string":
            if (choices := choices_of(option)) is not None:
                return core.literal_schema([choice for choice in choices if isinstance(choice, str)])
            is_temporal = option.get("format") in TEMPORAL
            return core.str_schema(strict=True, pattern=r"^\d+[-:]|^-?P" if is_temporal else None)
        if kind not in ("object", "array"):
            return _SCALARS.get(kind, core.any_schema())
        name = f"{kind}{id(option)}"
        if name not in self._definitions:
            self._definitions[name] = None  # taken, for a type that contains itself
            body = self._object(shape, option) if kind == "object" else self._array(shape, option)
            self._definitions[name] = {**body, "ref": name}
        return core.definition_reference_schema(name)

    def _object(self, shape: Shape, option: Schema) -> CoreSchema:
        required = [*option.get("required", ()), *shape.default_tags]
        fields = {
            name: core.typed_dict_field(self._shape(field), required=name in required)
            for name, field in shape.fields.items()
        }
        if not shape.takes_any_key:
            return core.typed_dict_schema(fields, extra_behavior="forbid")
        return core.typed_dict_schema(
            fields, extra_behavior="allow", extras_schema=self._shape(shape.other_member)
        )

    def _array(self, shape: Shape, option: Schema) -> CoreSchema:
        if prefix := option.get("prefixItems"):
            return core.tuple_schema([self._shape(shape.item(index)) for index in range(len(prefix))])
        return core.list_schema(self._shape(shape.item(0)))
