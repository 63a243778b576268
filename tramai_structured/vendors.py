"""Schemas for the strict modes of OpenAI and Anthropic."""

import itertools
import re
from collections import Counter
from typing import Any

from tramai_structured.dialects import FORMATS, UNPORTABLE_PATTERN, Unfit, described
from tramai_structured.shape import Schema, Shape, choices_of, kinds_of, resolve

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_KEPT = {"openai": {"title", "description", *_BOUNDS}, "anthropic": {"title", "description", "default"}}
_LIMITS = {
    "openai": {"properties": 5000, "enum values": 1000, "characters": 120_000},
    "anthropic": {"optional": 24, "unions": 16},
}
_MAX_OPENAI_DEPTH = 10
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "enum", "const"}
_REFUSED = {"allOf", "not", "if", "dependentSchemas", "patternProperties", "prefixItems", "$dynamicRef"}


def for_vendor(root: Schema, vendor: str) -> tuple[Schema, str | None, bool]:
    """The schema to send, the key that wraps its answer, and whether a null stands for a default."""
    converter = _Converter(root, vendor)
    shape = converter.shape
    key = None
    if len(shape.options) == 1 and shape.kinds == {"object"}:
        schema = converter.convert(shape.options[0])
    else:
        # A key that no member of a union has, so that a reply without the wrapper is never mistaken for one.
        key = next(name for n in itertools.count() if shape.field_for(name := f"value{n or ''}") is None)
        schema = converter.convert({"type": "object", "properties": {key: root}, "required": [key]})
    if converter.definitions:
        schema["$defs"] = converter.definitions
    converter.check(schema)
    return schema, key, converter.null_defaults


class _Converter:
    def __init__(self, root: Schema, vendor: str) -> None:
        self.shape = Shape(root)
        self.definitions: Schema = {}
        self.null_defaults = False
        self._root = root
        self._vendor = vendor
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._required_tags: set[str | None] = set()
        self._alive: list[Any] = []  # shapes know their nodes by id
        self._measures: dict[str, tuple[int, int, int] | None] = {}

    def convert(self, node: Any) -> Schema:
        if not isinstance(node, dict):
            raise Unfit
        self._alive.append(node)
        rest = {key: value for key, value in node.items() if key not in ("$ref", "anyOf", "oneOf", "allOf")}
        if branches := node.get("anyOf") or node.get("oneOf"):
            if rest.keys() & (_STRUCTURE | _REFUSED):
                raise Unfit
            self._check_union(node)
            return self._annotate({"anyOf": [self.convert(branch) for branch in branches]}, rest)
        if "$ref" in node or len(node.get("allOf", ())) == 1:
            if rest.keys() & (_STRUCTURE | _REFUSED):
                raise Unfit
            target = self._reference(node["$ref"]) if "$ref" in node else self.convert(node["allOf"][0])
            # Nothing may stand beside a $ref, so a description needs a union of one to hold it.
            noted = self._annotate({}, {key: value for key, value in rest.items() if key != "title"})
            return {"anyOf": [target], **noted} if noted else target
        kinds = kinds_of(node)
        if node.keys() & _REFUSED or "any" in kinds:
            raise Unfit
        parts = [self._of_kind(node, kind) for kind in sorted(kinds)]
        result = parts[0] if len(parts) == 1 else {"anyOf": parts}
        return self._annotate(result, {key: value for key, value in rest.items() if key not in _STRUCTURE})

    def _of_kind(self, node: Schema, kind: str) -> Schema:
        if (choices := choices_of(node)) is not None and kind != "null":
            if kind in ("object", "array"):
                raise Unfit
            values = [choice for choice in choices if kinds_of({"const": choice}) == {kind}]
            characters = sum(len(str(value)) for value in values)
            if self._vendor == "openai" and len(values) > 250 and characters > 15_000:
                raise Unfit
            self._counts.update({"enum values": len(values), "characters": characters})
            return {"type": kind, "enum": values}
        if kind == "array":
            return {"type": kind, "items": self.convert(node.get("items"))}
        return self._object(node) if kind == "object" else {"type": kind}

    def _object(self, node: Schema) -> Schema:
        members = node.get("properties", {})
        required = list(node.get("required", ()))
        if node.get("additionalProperties", "properties" not in node) is not False or set(required) - set(
            members
        ):
            raise Unfit  # a free-form dictionary could only come back empty
        self._counts.update({"properties": len(members), "characters": sum(map(len, members))})
        properties = {name: self.convert(member) for name, member in members.items()}
        if self._vendor == "openai":
            for name in members.keys() - required:
                properties[name] = self._optional(members[name], properties[name])
            required = list(members)
        required += [name for name in members if name in self._required_tags and name not in required]
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }

    def _optional(self, node: Schema, converted: Schema) -> Schema:
        if self.shape.at([node]).takes_null:
            if "default" not in node:
                raise Unfit  # null is taken, so nothing is left to say "absent" with
            return converted  # the description gives the default, for the model to write
        self.null_defaults = True
        notes: Schema = {key: converted.pop(key) for key in ("title", "description") if key in converted}
        notes["description"] = f"{notes.get('description', '')} Null for the default.".lstrip()
        branches = converted["anyOf"] if converted.keys() == {"anyOf"} else [converted]
        return {"anyOf": [*branches, {"type": "null"}], **notes}

    def _reference(self, reference: str) -> Schema:
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "", reference.split("/")[-1], flags=re.ASCII) or "Root"
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self._counts["characters"] += len(name)
            self.definitions[name] = self.convert(resolve(self._root, reference))
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _annotate(self, result: Schema, keywords: Schema) -> Schema:
        left_out = {}
        for key, value in keywords.items():
            if key == "format":
                is_kept = value in FORMATS or (value == "uri" and self._vendor == "anthropic")
            elif key == "pattern":
                is_kept = not UNPORTABLE_PATTERN.search(value)
            else:
                is_kept = key in _KEPT[self._vendor] or (key == "minItems" and value <= 1)
            if is_kept and ("type" in result or key in ("title", "description", "default")):
                result[key] = value
            elif not (key == "default" and value is None):
                left_out[key] = value
        return described(result, left_out)

    def _check_union(self, node: Schema) -> None:
        """With its defaults left out, an object must still show which member of the union it is."""
        discriminator = node.get("discriminator")
        tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
        if self._vendor != "openai" and tag is None:
            return
        members = [self.shape.at([option]) for option in self.shape.at([node]).objects]
        for one, other in itertools.permutations(members, 2):
            if one.null_means_default and not _stays_apart(one, other):
                if self._vendor == "openai":
                    raise Unfit
                self._required_tags.add(tag)

    def check(self, schema: Schema) -> None:
        depth, self._counts["optional"], self._counts["unions"] = self._measure(schema)
        if any(self._counts[name] > limit for name, limit in _LIMITS[self._vendor].items()):
            raise Unfit
        if self._vendor == "openai" and depth > _MAX_OPENAI_DEPTH:
            raise Unfit

    def _measure(self, node: Schema) -> tuple[int, int, int]:
        """Levels of nesting, optional properties and unions, with each use of a definition counted."""
        if "$ref" in node:
            name = node["$ref"].removeprefix("#/$defs/")
            if name not in self._measures:
                self._measures[name] = None
                self._measures[name] = self._measure(self.definitions[name])
            if self._measures[name] is None and self._vendor == "anthropic":
                raise Unfit  # recursion
            return self._measures[name] or (0, 0, 0)
        members = node.get("properties", {})
        children = [*members.values(), *node.get("anyOf", ()), *([node["items"]] if "items" in node else ())]
        depths, optional, unions = zip((0, 0, 0), *map(self._measure, children), strict=True)
        return (
            max(depths) + (node.get("type") in ("object", "array")),
            sum(optional) + len(members) - len(node.get("required", ())),
            sum(unions) + (len(node.get("anyOf", ())) > 1),
        )


def _stays_apart(one: Shape, other: Shape) -> bool:
    required, other_required = (set(shape.objects[0].get("required", ())) for shape in (one, other))
    if required - other.fields.keys() or other_required - one.fields.keys():
        return True
    tags = [(one.fields[name], other.fields[name]) for name in required]
    return any(
        all(choices_of(option) for option in a.options + b.options)
        and not any(c in b.choices for c in a.choices)
        for a, b in tags
    )
