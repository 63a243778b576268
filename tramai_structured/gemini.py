"""Schemas for Gemini's `responseJsonSchema` and `parametersJsonSchema`.

Keywords that it does not know move into the description, so the schema only ever allows more.
"""

import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tramai_structured.dialects import Unfit, described
from tramai_structured.shape import Schema, choices_of, kinds_of, resolve

_KEPT = frozenset({"type", "title", "description", "required", "minItems", "maxItems", "minimum", "maximum"})
_FORMATS = frozenset({"date-time", "date", "time"})
_STRUCTURE = frozenset({"properties", "items", "prefixItems", "additionalProperties", "enum", "const"})


def for_gemini(root: Schema) -> Schema:
    converter = _Converter(root)
    schema = converter.convert(root, "")
    try:
        TopologicalSorter(converter.needs).prepare()
    except CycleError:
        raise Unfit from None  # Gemini follows recursion only through a property that is not required
    if "$ref" in schema:  # nothing may stand beside a $ref, not even the definitions
        schema = converter.definitions[schema["$ref"].removeprefix("#/$defs/")]
    return {**schema, "$defs": converter.definitions} if converter.definitions else schema


class _Converter:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self.definitions: Schema = {}
        self.needs: dict[str, set[str]] = {}  # for each definition, those that it reaches by required parts

    def convert(self, node: Any, within: str | None) -> Schema:
        """`within` names the definition that needs this node, and is `None` below an optional property."""
        if not isinstance(node, dict):
            return {}
        branches = node.get("anyOf") or node.get("oneOf") or node.get("allOf")
        if not branches and "$ref" not in node:
            return self._plain(node, within)
        rest = {key: value for key, value in node.items() if key not in ("$ref", "anyOf", "oneOf", "allOf")}
        if rest.keys() & _STRUCTURE or len(node.get("allOf", ())) > 1:
            raise Unfit
        options = (
            [self.convert(each, within) for each in branches]
            if branches
            else [self._ref(node["$ref"], within)]
        )
        notes = described({key: rest.pop(key) for key in ("description",) if key in rest}, rest)
        return options[0] if len(options) == 1 and not notes else {"anyOf": options, **notes}

    def _ref(self, reference: str, within: str | None) -> Schema:
        if reference not in self._names:
            name = re.sub(r"\W", "", reference.split("/")[-1], flags=re.ASCII) or "Root"
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self.definitions[name] = self.convert(resolve(self._root, reference), name)
        if within is not None:
            self.needs.setdefault(within, set()).add(self._names[reference])
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _plain(self, node: Schema, within: str | None) -> Schema:
        result: Schema = {}
        left_out: Schema = {}
        for key, value in node.items():
            if key == "properties":
                required = node.get("required", ())
                result[key] = {
                    name: self.convert(member, within if name in required else None)
                    for name, member in value.items()
                }
            elif key == "prefixItems":
                result[key] = [self.convert(item, within) for item in value]
            elif key == "items" and isinstance(value, dict):
                result[key] = self.convert(value, within)
            elif key == "additionalProperties" and "patternProperties" not in node:
                result[key] = value if isinstance(value, bool) else self.convert(value, within)
            elif key in ("enum", "const") and kinds_of(node) <= {"string", "integer", "number"}:
                result["enum"] = choices_of(node)  # it takes no other kinds of value there
            elif key in _KEPT or (key == "format" and value in _FORMATS):
                result[key] = value
            elif not (key == "default" and value is None):
                left_out[key] = value
        return described(result, left_out)
