"""Read a model's reply as a typed value. Syntax is mended, meaning never."""

import copy
from typing import Any, TypeVar, cast

from typing_extensions import TypeForm

from tramai_structured.cache import reader_for
from tramai_structured.errors import ParseError
from tramai_structured.given.types import from_schema

__all__ = ["ParseError", "from_schema", "parse", "schema"]

T = TypeVar("T")


def parse(text: str, type: TypeForm[T]) -> T:
    """Return the one answer of this type in `text`.

    Raises `ParseError` if the reply is cut off, or holds no valid answer or two different ones,
    and `TypeError` if the type cannot be read from JSON.
    """
    return cast(T, reader_for(type).parse(text))


def schema(type: TypeForm[Any]) -> dict[str, Any]:
    """Return the JSON Schema that a reply of this type should follow."""
    return copy.deepcopy(reader_for(type).schema)
