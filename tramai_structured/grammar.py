"""Schemas for llama.cpp and Ollama, which turn them into a grammar that masks tokens.

Whatever the converter would refuse or read too narrowly is left out, so the grammar only ever allows more.
"""

import re
from typing import Any

from tramai_structured.dialects import Unfit, described
from tramai_structured.shape import Schema, resolve

_KEPT = frozenset({"type", "enum", "const", "required", "title", "description", "default"})
_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_COUNTS = frozenset({"minLength", "maxLength", "minItems", "maxItems"})
_MAX_COUNT = 200  # the converter writes a repetition out, and refuses a long one
# Its date-time and time need a zone and allow three decimals at most, so those are not listed.
_FORMATS = frozenset({"date", "uuid"})
# Anchored runs of plain characters and classes. A dot or a negated class could match the closing quote.
_SAFE_PATTERN = re.compile(
    r"\^(?:(?:[A-Za-z0-9_ :@/#,-]|\[(?:a-z|A-Z|0-9|a-f|A-F|1-9|[A-Za-z0-9_ .])++-?\])"
    r"(?:[*+?]|\{[0-9]{1,2}(?:,[0-9]{0,2})?\})?)++\$"
)


def for_grammar(root: Schema) -> Schema:
    if not root:
        raise Unfit  # llama.cpp reads an empty schema as "any object"
    names: dict[str, str] = {}
    definitions: Schema = {}

    def convert(node: Any) -> Schema:
        if not isinstance(node, dict):
            return _anything()
        if "$ref" in node:
            reference = node["$ref"]
            if reference not in names:
                name = names[reference] = (
                    f"{re.sub('[^A-Za-z0-9]', '', reference.split('/')[-1])}{len(names)}"
                )
                definitions[name] = convert(resolve(root, reference))
            return {"$ref": f"#/$defs/{names[reference]}"}
        if "type" not in node and (branches := node.get("anyOf") or node.get("oneOf")):
            return {"anyOf": [convert(branch) for branch in branches]}
        if "allOf" in node:
            if len(node["allOf"]) > 1 or "properties" in node:
                raise Unfit
            return convert(node["allOf"][0])
        if not node.keys() & {"type", "enum", "const", "properties"}:
            return _anything()
        if node.keys() & {"anyOf", "oneOf"}:
            raise Unfit
        result: Schema = {}
        left_out: Schema = {}
        for key, value in node.items():
            if key == "properties":
                result[key] = {name: convert(member) for name, member in value.items()}
            elif key == "prefixItems" and node.get("minItems") == len(value) == node.get("maxItems"):
                result[key] = [convert(item) for item in value]
            elif key in ("items", "additionalProperties") and "prefixItems" not in node:
                result[key] = value if isinstance(value, bool) else convert(value)
            else:
                (result if _is_kept(key, value, node) else left_out)[key] = value
        if "patternProperties" in node or (node.get("type") == "object" and "properties" not in node):
            result["additionalProperties"] = "patternProperties" in node or result.get(
                "additionalProperties", True
            )
        if (
            node.get("type") == "array"
            and "prefixItems" not in result
            and not isinstance(result.get("items"), dict)
        ):
            result["items"] = _anything()
        return described(result, left_out)

    schema = convert(root)
    return {**schema, "$defs": definitions} if definitions else schema


def _is_kept(key: str, value: Any, node: Schema) -> bool:
    if key in _COUNTS:
        return bool(value <= _MAX_COUNT)
    if key in _BOUNDS:
        return node.get("type") == "integer" and type(value) is int and abs(value) < 2**31 - 1
    if key == "pattern":
        return bool(_SAFE_PATTERN.fullmatch(value))
    return key in _KEPT or (key == "format" and value in _FORMATS)


def _anything() -> Schema:
    return {"anyOf": [{"type": kind} for kind in ("object", "array", "string", "number", "boolean", "null")]}
