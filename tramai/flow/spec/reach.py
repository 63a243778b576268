"""What a JSON Schema allows at a path. Where a schema is too subtle to tell, everything is allowed."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tramai.flow.values import Json

ALL_TYPES = frozenset(("object", "array", "string", "number", "boolean", "null"))

_INDEX = re.compile(r"-?[0-9]+")
_MAX_DEPTH = 64

# Whether a value of one of these JSON types, and among these choices if there are any, will do.
Wanted = Callable[[frozenset[str], list[Json] | None], bool]


@dataclass(frozen=True, slots=True)
class Reach:
    schema: Json

    def allows(self, keys: tuple[str, ...], wanted: Wanted = lambda *_: True) -> bool:
        return self._allows(self.schema, keys, wanted, 0)

    def requires(self, key: str) -> bool:
        return isinstance(self.schema, dict) and key in self.schema.get("required", ())

    def _allows(self, node: Json, keys: tuple[str, ...], wanted: Wanted, depth: int) -> bool:
        if not isinstance(node, dict) or depth > _MAX_DEPTH:
            return node is not False

        def allows(part: Json, rest: tuple[str, ...] = keys) -> bool:
            return self._allows(part, rest, wanted, depth + 1)

        if not all(map(allows, [*node.get("allOf", ()), *self._referred(node)])):
            return False
        if any(key in node and not any(map(allows, node[key])) for key in ("anyOf", "oneOf")):
            return False
        types = _types(node)
        if not keys:
            return wanted(types, [node["const"]] if "const" in node else node.get("enum"))
        parts = []
        if "object" in types:
            others = "patternProperties" in node or node.get("additionalProperties", True)
            parts.append(node.get("properties", {}).get(keys[0], others))
        if "array" in types and _INDEX.fullmatch(keys[0]):
            parts += [*node.get("prefixItems", ()), node.get("items", True)]
        return any(allows(part, keys[1:]) for part in parts)

    def _referred(self, node: dict[str, Json]) -> list[Json]:
        match str(node.get("$ref")).split("/"):
            case ["#", section, name] if name in self.schema.get(section, ()):
                return [self.schema[section][name]]
        return []


def type_of(value: Json) -> str:
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    return kinds.get(type(value), "null")


def _types(node: dict[str, Json]) -> frozenset[str]:
    given = node.get("type", ALL_TYPES)
    return frozenset(
        "number" if each == "integer" else each for each in ([given] if isinstance(given, str) else given)
    )
