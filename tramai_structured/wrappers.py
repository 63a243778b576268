"""Tell an answer, in whatever wrapping, from the other data that a reply may hold."""

import re
from collections.abc import Iterator
from typing import Any

from tramai_structured.scanner import read_alone
from tramai_structured.shape import Schema, Shape, fold

_NEUTRAL = frozenset({"value", "result", "answer", "finalanswer", "output", "response", "data", "json"})
_NEUTRAL_FOR = {
    "array": {"items", "list", "results", "values", "array"},
    "integer": {"int", "integer", "number", "count", "total"},
    "number": {"float", "number", "total"},
    "boolean": {"bool", "boolean"},
    "string": {"label", "category", "classification", "choice", "string"},
}
# A key that says that its value is something other than the answer.
_ASIDE = re.compile(
    r"err(or)?s?|exceptions?|fail\w*|warnings?|refus\w*|reasons?|messages?|details?|status|missing|invalid"
    r"|examples?|samples?|schema|template|format|draft|old|previous|before|wrong|not|input|request|defaults?"
    r"|exclu\w+|ignored|skipped|rejected|unknown|required|enum|any|all|one|prefix"
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_KEYWORDS = frozenset({"$defs", "$ref", "$schema", "anyOf", "oneOf", "allOf", "additionalProperties"})


class Wrappers:
    def __init__(self, shape: Shape, schema: Schema) -> None:
        self._shape = shape
        self._schema = schema
        titles = {fold(o["title"]) for o in (schema, *shape.options) if isinstance(o.get("title"), str)}
        self.names = _NEUTRAL.union(titles, *(_NEUTRAL_FOR.get(kind, ()) for kind in shape.kinds))

    def readings(self, value: Any, form_key: str | None) -> Iterator[Any]:
        """What a value may stand for, from the outermost reading inward."""
        if form_key is not None and isinstance(value, dict) and value.keys() == {form_key}:
            value = value[form_key]
        for _ in range(4):
            yield value
            if (
                isinstance(value, str)
                and not self._shape.takes_text
                and value.lstrip()[:1] in ("{", "[", '"', "`")
            ):
                value = read_alone(value)
            elif isinstance(value, dict) and len(value) == 1 and self._wraps(*next(iter(value.items()))):
                (value,) = value.values()
                if value is None and self._shape.takes_null:
                    yield None
            elif isinstance(value, list) and len(value) == 1 and not self._shape.arrays:
                value = value[0] if isinstance(value[0], dict) and value[0] else None
            else:
                return
            if value is None:
                return

    def _wraps(self, key: str, inner: Any) -> bool:
        shape = self._shape
        if shape.field_for(key) is not None:
            return False
        if fold(key) in self.names:
            return True
        if any(_ASIDE.fullmatch(word.lower()) for word in _WORDS.findall(key)):
            return False
        # Under any other name, only a value that shows by itself what it is.
        if isinstance(inner, list):
            return bool(shape.arrays)
        return isinstance(inner, dict) and bool(inner) and bool(shape.fields) and self.resembles(inner)

    def is_echo(self, value: Any) -> bool:
        """Whether this is a JSON Schema, where none was asked for."""
        if not isinstance(value, dict) or not value:
            return False
        if value == self._schema:
            return True
        if self._shape.takes_any_key:
            return False
        foreign = value.keys() - self._shape.fields.keys()
        described = "properties" in foreign and isinstance(value["properties"], dict)
        return (
            bool(foreign & _KEYWORDS)
            or (described and (value.get("type") == "object" or "required" in foreign))
            or ("type" in foreign and value["type"] == "array")
        )

    def resembles(self, value: Any) -> bool:
        """Whether a value, valid or not, looks like an attempt at the answer or at a part of it."""
        shape = self._shape
        if isinstance(value, dict):
            return _has_fields(value, shape) or (bool(shape.arrays) and _has_fields(value, shape.item(0)))
        if not isinstance(value, list):
            return shape.allows(value)
        if not shape.arrays:
            return shape.is_any or any(isinstance(item, dict) and _has_fields(item, shape) for item in value)
        return not value or any(fits(item, shape.item(index)) for index, item in enumerate(value))


def fits(value: Any, shape: Shape) -> bool:
    return _has_fields(value, shape) if isinstance(value, dict) else shape.allows(value)


def _has_fields(data: dict[str, Any], shape: Shape) -> bool:
    if shape.takes_any_key:
        return True
    known = sum(shape.field_for(key) is not None for key in data)
    return bool(shape.objects) and (2 * known > min(len(data), len(shape.fields)) or known == len(data))
