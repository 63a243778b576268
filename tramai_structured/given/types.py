"""A pydantic type from a JSON Schema."""

import copy
import re
from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from tramai_structured.given.references import with_plain_references

MAX_DEPTH = 64
MAX_VALUES = 50_000
_MAX_ERRORS = 10


class GivenSchema:
    """A checked schema. `type` is a pydantic type that is validated by it, with JSON data as its values.

    Raises:
        ValueError: The schema is not valid, is too large, or refers to something outside itself.
        ImportError: The `jsonschema` extra is missing.
    """

    def __init__(self, schema: Mapping[str, Any]) -> None:
        try:
            from tramai_structured.given.validation import draft_of, validator_for
        except ImportError as error:
            raise ImportError('A JSON Schema needs an extra: pip install "tramai[jsonschema]"') from error
        if not isinstance(schema, Mapping):
            raise ValueError(f"A JSON Schema must be a dictionary, not {type(schema).__name__}.")
        has_references = "$ref" in _keys_within(schema)
        schema = copy.deepcopy(dict(schema))
        draft = draft_of(schema)
        shown = with_plain_references(schema)
        self._validator = validator_for(schema, draft)
        if has_references and "definitions" not in shown:
            shown.setdefault("$defs", {})  # by this, the adapter knows to hide the schema from pydantic
        self.type: Any = Annotated[Any, PlainValidator(self.validate), WithJsonSchema(shown)]

    def validate(self, value: Any) -> Any:
        """Return `value`, or raise a `ValueError` that says where it breaks the schema."""
        try:
            errors = list(islice(self._validator.iter_errors(value), _MAX_ERRORS))
        except BaseException as error:
            # If the stack runs out inside the library's Rust part, it panics. That class has no import.
            if not isinstance(error, RecursionError) and type(error).__name__ != "PanicException":
                raise
            raise ValueError("the value is nested too deeply, or the schema refers to itself") from None
        if errors:
            raise ValueError("; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors))
        return value


def from_schema(schema: Mapping[str, Any]) -> type[Any]:
    """Make a type from a JSON Schema, for a shape that is known only at run time.

    Its values are plain JSON data. It goes wherever a type does: to `parse`, in a return type, or as
    the argument for a `type[T]` parameter. It needs `pip install "tramai[jsonschema]"`.

    Example:
        >>> parse("Billing.", from_schema({"enum": ["billing", "delivery"]}))
        'billing'

    Args:
        schema: Any draft from 4 to 2020-12. It is copied, and no reference is ever fetched.

    Raises:
        ValueError: The schema is not valid, is too large, or refers to something outside itself.
    """
    given = GivenSchema(schema).type

    def hook(source: Any, handler: Any) -> Any:
        return handler.generate_schema(given)

    name = re.sub(r"\W", "", str(schema.get("title", ""))) or "Schema"
    return type(name, (), {"__get_pydantic_core_schema__": staticmethod(hook)})


def _keys_within(schema: Mapping[str, Any]) -> set[str]:
    """Also refuses a schema that is too large, before anything recurses into it."""
    keys: set[str] = set()
    pending: list[tuple[Any, int]] = [(schema, 0)]
    for count, (node, depth) in enumerate(pending):
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise ValueError(f"A JSON Schema may have {MAX_DEPTH} levels and {MAX_VALUES:,} values.")
        if isinstance(node, Mapping):
            keys.update(node)
            pending += [(child, depth + 1) for child in node.values()]
        elif isinstance(node, list):
            pending += [(child, depth + 1) for child in node]
    return keys
