"""A tool's parameters in the form that vendors accept. One refused schema would fail the whole request.

The result only guides the model. The arguments are still validated by the original.
"""

from collections.abc import Mapping
from typing import Any

from tramai_structured.dialects import described
from tramai_structured.given.references import map_subschemas, with_plain_references
from tramai_structured.shape import Schema, resolve

_NOT_AT_THE_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")
# No reference uses these any more, and 2020-12 refuses older forms such as `"$id": "#/properties/name"`.
_IDENTIFIERS = frozenset({"$schema", "$id", "$anchor", "$recursiveAnchor"})
# An older draft does not know these, and so allows them any value.
_NOTE_TYPES = {"examples": list, "deprecated": bool, "readOnly": bool, "writeOnly": bool, "$comment": str}


def for_tool(parameters: Mapping[str, Any]) -> Schema:
    """An object with `properties` and no union at the root, in which every array has `items`."""
    root = with_plain_references(dict(parameters))
    if root.keys() & _NOT_AT_THE_ROOT:
        root = _merged(root)
    root = _completed(root)
    return root | {"type": "object", "properties": root.get("properties", {})}


def _merged(root: Schema) -> Schema:
    """List the properties of all the root's branches, and leave it to the description how they combine."""
    forms: dict[str, list[Any]] = {}
    required: list[str] = []
    pending: list[tuple[Any, bool]] = [(root, True)]  # each with whether all arguments must fit it
    seen = set()
    for node, always in pending:
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        for name, member in node.get("properties", {}).items():
            if member not in forms.setdefault(name, []):
                forms[name].append(member)
        required += node.get("required", ()) if always else ()
        pending += [(resolve(root, node["$ref"]), always)] if "$ref" in node else []
        pending += [(each, always) for each in node.get("allOf", ())]
        pending += [(each, False) for key in ("anyOf", "oneOf") for each in node.get(key, ())]
    result = {key: value for key, value in root.items() if key not in _NOT_AT_THE_ROOT}
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    result["properties"] = properties | root.get("properties", {})
    if required:
        result["required"] = list(dict.fromkeys(required))
    return described(result, {key: root[key] for key in _NOT_AT_THE_ROOT if key in root})


def _completed(node: Schema) -> Schema:
    """Also respells what older drafts wrote differently, as vendors check a schema by 2020-12."""
    kept = {
        key: value
        for key, value in node.items()
        if key not in _IDENTIFIERS and isinstance(value, _NOTE_TYPES.get(key, object))
    }
    result = map_subschemas(kept, _completed)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(result.get(flag), bool) and result.pop(flag) and bound in result:
            result[flag] = result.pop(bound)
    if isinstance(result.get("items"), list):
        result["prefixItems"], result["items"] = result["items"], result.pop("additionalItems", {})
    kinds = result.get("type", ())
    if "array" in kinds and not isinstance(result.get("items"), dict):
        prefix = result.get("prefixItems", [])
        if result.get("items") is False:
            result["maxItems"] = len(prefix)
        # For a server that ignores `prefixItems`, this still gives the types of a tuple's members.
        is_tuple = prefix and result.get("maxItems") == len(prefix)
        result["items"] = {"anyOf": prefix} if is_tuple else {}
    return result
