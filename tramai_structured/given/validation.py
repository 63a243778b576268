"""Validates by a JSON Schema, with the ECMAScript patterns and decimal numbers that the standard asks for.

Importing this module imports the `jsonschema` extra.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import jsonschema
import referencing
import regress

from tramai_structured.given.references import map_subschemas
from tramai_structured.shape import Schema

_UNNAMED_DRAFTS = (jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_PYTHON_ANCHOR = re.compile(r"(?<!\\)\\[AZ]")


def draft_of(schema: Schema) -> Any:
    """The validator class for `schema`. If it names no draft, that is the newest under which it is valid."""
    name = schema.get("$schema")
    named = jsonschema.validators.validator_for({"$schema": str(name)}, None)  # type: ignore[arg-type]
    drafts: Any = [named] if named else _UNNAMED_DRAFTS
    errors = []
    for draft in drafts:
        try:
            draft.check_schema(schema, format_checker=_formats(draft))
        except jsonschema.SchemaError as error:
            errors.append(error)
        else:
            return draft
    raise ValueError(f"The JSON Schema is not valid at {errors[0].json_path}: {errors[0].message}")


def validator_for(schema: Schema, draft: Any) -> Any:
    """It fetches no reference."""
    return _extended(draft)(
        _without_drafts(schema), registry=referencing.Registry(), format_checker=_formats(draft)
    )


def _without_drafts(node: Schema) -> Schema:
    """At each `$schema`, the library would change to its own validator, and so to Python's patterns."""
    return map_subschemas({key: value for key, value in node.items() if key != "$schema"}, _without_drafts)


@lru_cache(maxsize=1024)
def _search(pattern: str) -> Callable[[str], object]:
    """Schemas that Python programs write may use `(?P<name>...)` or `\\Z`, so those keep their meaning."""
    if not _PYTHON_ANCHOR.search(pattern):
        for flags in ("u", ""):  # "u" knows `\p{L}`, but refuses a needless escape such as `\_`
            with contextlib.suppress(regress.RegressError):
                return regress.Regex(pattern, flags).find
    return re.compile(pattern).search


@cache
def _formats(draft: Any) -> jsonschema.FormatChecker:
    formats = jsonschema.FormatChecker(())
    formats.checkers.update(draft.FORMAT_CHECKER.checkers)
    formats.checks("regex", re.error)(lambda value: not isinstance(value, str) or bool(_search(value)))
    return formats


@cache
def _extended(draft: Any) -> Any:
    keywords = {"pattern": _pattern, "patternProperties": _pattern_properties, "multipleOf": _multiple_of}
    for name in draft.VALIDATORS.keys() & {"additionalProperties", "unevaluatedProperties"}:
        keywords[name] = _after_patterns(draft.VALIDATORS[name])
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _multiple_of(validator: Any, step: Any, value: Any, schema: Schema) -> Iterator[Any]:
    """The library divides floats, by which 19.99 is no multiple of 0.01. What that accepts is valid too."""
    if not validator.is_type(value, "number"):
        return
    if -math.inf < value < math.inf:
        if not Fraction(str(value)) % Fraction(str(step)):
            return
        with contextlib.suppress(OverflowError):
            if isinstance(step, float) and (value / step).is_integer():
                return
    yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(validator: Any, pattern: Any, value: Any, schema: Schema) -> Iterator[Any]:
    if isinstance(value, str) and _search(pattern)(value) is None:
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Schema) -> Iterator[Any]:
    for pattern, subschema in patterns.items():
        for key in _keys_matching(pattern, value):
            yield from validator.descend(value[key], subschema, path=key, schema_path=pattern)


def _after_patterns(keyword: Any) -> Any:
    """The library's keyword for the remaining properties, told which ones the patterns have taken."""

    def check(validator: Any, subschema: Any, value: Any, schema: Schema) -> Any:
        rest = dict(schema)
        patterns = rest.pop("patternProperties", ())
        taken = {key: True for pattern in patterns for key in _keys_matching(pattern, value)}
        rest["properties"] = taken | schema.get("properties", {})
        return keyword(validator, subschema, value, rest)

    return check


def _keys_matching(pattern: str, value: Any) -> list[str]:
    return [key for key in value if _search(pattern)(key) is not None] if isinstance(value, dict) else []
