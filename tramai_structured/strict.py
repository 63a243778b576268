"""Adapt a JSON Schema to a vendor's strict mode, and undo that in the reply."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from tramai_structured.dialects import Unfit
from tramai_structured.shape import Schema, Shape
from tramai_structured.values import decode
from tramai_structured.vendors import for_vendor

Dialect = Literal["openai", "anthropic", "gemini", "grammar"]


@dataclass(frozen=True, eq=False)
class StrictForm:
    """A schema as it is sent, and how replies that follow it differ from the original."""

    schema: Schema
    key: str | None  # the answer is wrapped in an object under this key
    null_defaults: bool  # a null stands for a field's default
    original: Schema = field(repr=False)

    def restore(self, text: str) -> str:
        """Return the reply as it would be under the original schema. What is not JSON stays as it is."""
        if self.key is None and not self.null_defaults:
            return text
        try:
            data = decode(text)
            if isinstance(data, dict) and data.keys() == {self.key}:
                data = data[self.key]
            return self._write(data, Shape(self.original))
        except (ValueError, RecursionError):
            return text

    def unwrapped(self, text: str) -> str:
        """A quick guess at the wrapped text, which is right whenever the result is valid JSON."""
        if self.key is not None and text.endswith("}"):
            head, _, rest = text.partition(":")
            if head.startswith("{") and head[1:].strip() == f'"{self.key}"':
                return rest[:-1]
        return text

    def _write(self, data: Any, shape: Shape) -> str:
        if isinstance(data, list):
            return "[" + ", ".join([self._write(item, shape.item(n)) for n, item in enumerate(data)]) + "]"
        if not isinstance(data, dict):
            return getattr(data, "text", None) or json.dumps(data, ensure_ascii=False)
        shape, is_union = shape.narrow(data), len(shape.objects) > 1
        if is_union and len(shape.objects) == 1:  # a tag cannot be left out, even for its default
            data = data | {
                key: field.choices[0]
                for key, field in shape.fields.items()
                if len(field.choices) == 1 and key in shape.null_means_default and data.get(key) is None
            }
        members = [
            f"{json.dumps(key, ensure_ascii=False)}: {self._write(value, shape.member(key))}"
            for key, value in data.items()
            if not (value is None and self.null_defaults and key in shape.null_means_default)
        ]
        return "{" + ", ".join(members) + "}"


def strict_form(schema: Schema, dialect: Dialect) -> StrictForm | None:
    """The schema in a vendor's dialect, or None if that would rule out a value that `schema` allows."""
    if dialect not in get_args(Dialect):
        raise ValueError(f"Unknown schema dialect {dialect!r}. Use one of {get_args(Dialect)}.")
    try:
        if dialect == "grammar":
            from tramai_structured.grammar import for_grammar

            return StrictForm(for_grammar(schema), None, False, schema)
        if dialect == "gemini":
            from tramai_structured.gemini import for_gemini

            return StrictForm(for_gemini(schema), None, False, schema)
        return StrictForm(*for_vendor(schema, dialect), schema)
    except Unfit:
        return None
