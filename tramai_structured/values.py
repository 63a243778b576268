"""JSON data as it was written, before any type is applied."""

import json
import math
from typing import Any

MAX_LENGTH = 4_000_000
MAX_DEPTH = 200  # pydantic's JSON parser stops here too


class Number(float):
    """A number with a fraction or an exponent. It keeps its digits for a Decimal or a large int."""

    __slots__ = ("text",)
    text: str


def number(text: str) -> Number:
    value = Number(text)
    if not math.isfinite(value):
        raise ValueError(f"{text[:20]} is not a finite number")
    value.text = text
    return value


def unfenced(text: str) -> str:
    """The inside of a reply that is one code block, or else the reply."""
    text = text.strip()
    if text.startswith(("```json\n", "```\n")) and text.endswith("\n```"):
        return text[text.index("\n") : -3]
    return text


def same(a: Any, b: Any) -> bool:
    """Equality of JSON data, in which `true` is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(map(same, a.values(), map(b.get, a)))
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def kind_of(value: Any) -> str:
    """The JSON Schema name of a value's type."""
    return _KINDS.get(type(value), "string")


_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    Number: "number",
    list: "array",
    dict: "object",
}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        raise ValueError("a key is repeated")
    return data


# Standard JSON at C speed. Raises ValueError for anything that needs a closer look.
_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=number, parse_constant=number)
decode, decode_at = _DECODER.decode, _DECODER.raw_decode
