"""The part of JSON Schema whose checks take time in proportion to the value."""

from typing import Any

from tramai.core.errors import ConfigurationError
from tramai.core.json_schema import schema_type
from tramai.flow.spec.mistakes import Mistakes, shown, within
from tramai.flow.values import Json

MAX_PARTS = 2000  # in all of a definition's schemas, with each reference written out
MAX_LEVELS = 16
MAX_CHOICES = 64  # in one schema, as each is another pass over the value

_SECTIONS = ("$defs", "definitions")
_CHOICES = ("anyOf", "oneOf", "allOf", "not")
_NESTED = ("items", "prefixItems", "additionalProperties", *_CHOICES)
_PLAIN = (
    *("type", "enum", "const", "required", "format", "title", "description", "default", "examples"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "$comment"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_SLOW = ("pattern", "patternProperties", "uniqueItems", "unevaluatedProperties", "unevaluatedItems")


class Schemas:
    def __init__(self, found: Mistakes) -> None:
        self._found, self._parts, self._choices = found, 0, 0

    def type_of(self, fields: dict[str, Json], key: str, place: str, default: Any = Any) -> Any:
        if key not in fields:
            return default
        schema, place, before = fields[key], within(place, key), len(self._found.lines)
        self._choices = 0
        self._walk(schema, place, schema, 0, report=True)
        if self._choices > MAX_CHOICES:
            self._found.add(place, f"A schema may have {MAX_CHOICES} parts under {', '.join(_CHOICES)}.")
        if len(self._found.lines) > before:
            return default
        try:
            return schema_type(schema)
        except ConfigurationError as error:
            self._found.add(place, f"{error!s:.400}")
            return default

    def _walk(self, node: Json, place: str, root: Json, level: int, *, report: bool) -> None:
        """A definition is walked again, without `report`, for each reference to it."""
        self._parts += 1
        if self._parts > MAX_PARTS or level > MAX_LEVELS:
            raise ConfigurationError(
                f"{place}: A flow definition's schemas may have {MAX_PARTS:,} parts and {MAX_LEVELS} levels, "
                "with each $ref written out. So none may refer to itself."
            )
        for key, value in node.items() if isinstance(node, dict) else ():
            here = within(place, key)
            if key in _CHOICES:
                self._choices += len(value) if isinstance(value, list) else 1
            if key == "properties" or (key in _SECTIONS and node is root):
                for name, child in value.items() if isinstance(value, dict) else ():
                    self._walk(child, within(here, name), root, level + 1, report=report)
            elif key in _NESTED and isinstance(value, list):
                for position, child in enumerate(value):
                    self._walk(child, within(here, position), root, level + 1, report=report)
            elif key in _NESTED:
                self._walk(value, here, root, level + 1, report=report)
            elif key == "$ref" and (target := _target(value, root)) is not None:
                self._walk(target, place, root, level + 1, report=False)
            elif report and key not in _PLAIN and not (key == "$schema" and node is root and _known(value)):
                self._refuse(key, value, here)

    def _refuse(self, key: str, value: Json, place: str) -> None:
        if key == "$ref":
            self._found.add(place, f'{shown(value)} must be "#/$defs/name", and defined in this schema.')
        elif key == "$schema":
            self._found.add(place, "Name draft 7 or 2020-12, at the top of the schema, or leave this out.")
        elif key in _SLOW:
            self._found.add(place, "This can take too long to check. Check it in a function's stage.")
        else:
            self._found.unknown(place, "schema keyword", key, (*_PLAIN, *_NESTED, "properties"))


def _known(draft: Json) -> bool:
    return isinstance(draft, str) and draft.rstrip("#").endswith(("/2020-12/schema", "/draft-07/schema"))


def _target(reference: Json, root: Json) -> Json:
    # With no escapes, the name means the same here as to the validator.
    match reference.split("/") if isinstance(reference, str) and not set(reference) & set("%~") else None:
        case ["#", section, name] if section in _SECTIONS and isinstance(root.get(section), dict):
            return root[section].get(name)
    return None
