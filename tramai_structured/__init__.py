"""Read a model's reply as a typed value. Syntax is mended, meaning never."""

from typing import Any, TypeVar, cast

from typing_extensions import TypeForm

from .errors import ParseError
from .reader import Reader

__all__ = ["ParseError", "parse", "schema"]

T = TypeVar("T")


def parse(text: str, type: TypeForm[T]) -> T:
    """Return the one answer of this type in `text`, or raise `ParseError`."""
    return cast(T, Reader(type).parse(text))


def schema(type: TypeForm[Any]) -> dict[str, Any]:
    """Return the JSON Schema that a reply of this type should follow."""
    return Reader(type).schema
