"""What a JSON Schema allows at one place in a value, with references and unions flattened."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal

from tramai_structured.values import kind_of, same

Schema = dict[str, Any]

OTHER_NAMES = "x-other-names"  # on a property: further keys that pydantic knows the field by
TAGS = "x-tags"  # on the root: the properties by which its unions are told apart
ARGUMENTS = "x-arguments"  # on the root of a tool's arguments
# A Python type drops the keys that it does not list. A schema given as data lets them through to the tool.
Arguments = Literal["typed", "open", "open below the root"]
TEMPORAL = frozenset({"date", "date-time", "time", "duration"})


def fold(name: str) -> str:
    """A name without its case and separators."""
    return re.sub(r"[\s_-]", "", name).casefold()


def resolve(root: Schema, reference: str) -> Any:
    """The schema that a local `$ref` points to, or None."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Any = root
    for step in reference.split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node


def choices_of(node: Schema) -> list[Any] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def kinds_of(node: Schema) -> set[str]:
    if (choices := choices_of(node)) is not None:
        return set(map(kind_of, choices))
    kind = node.get("type") or ("object" if "properties" in node else "array" if "items" in node else "any")
    return {kind} if isinstance(kind, str) else set(kind)


_ANYTHING: Schema = {}


def _flatten(node: Any, root: Schema, seen: set[int]) -> Iterator[Schema]:
    if node is False or id(node) in seen:
        return
    seen.add(id(node))
    if not isinstance(node, dict):
        yield _ANYTHING
    elif "$ref" in node:
        yield from _flatten(resolve(root, node["$ref"]), root, seen)
    elif "type" not in node and (branches := node.get("anyOf") or node.get("oneOf")):
        for branch in branches:
            yield from _flatten(branch, root, seen)
    elif "type" not in node and len(node.get("allOf", ())) == 1:
        yield from _flatten(node["allOf"][0], root, seen)
    else:
        yield node


class Shape:
    """The alternatives at one place. Shapes are shared, so a recursive schema has finitely many."""

    def __init__(self, root: Schema, nodes: Iterable[Any] | None = None, known: Any = None) -> None:
        self._root = root
        self.arguments: Arguments | None = root.get(ARGUMENTS)
        self.tags: list[str] = root.get(TAGS, [])
        self._known: dict[tuple[int, ...], Shape] = {} if known is None else known
        seen: set[int] = set()
        self.options = [
            o for node in ([root] if nodes is None else nodes) for o in _flatten(node, root, seen)
        ]
        self.kinds = {kind for option in self.options for kind in kinds_of(option)}
        self.choices = [choice for option in self.options for choice in choices_of(option) or ()]
        self.objects = self._of_kind("object")
        self.arrays = self._of_kind("array")
        self.formats = {o.get("format") for o in self._of_kind("string") if choices_of(o) is None}
        self.is_any = "any" in self.kinds or not self.options
        self.is_numeric = bool(self.kinds & {"integer", "number"})
        self.takes_null = self.is_any or "null" in self.kinds
        # Any string may be meant as it stands, so none is respelled or decoded.
        self.takes_text = self.is_any or bool(self.formats - TEMPORAL - {"decimal"})
        self.takes_any_key = self.is_any or any(
            o.get("additionalProperties", "properties" not in o) is not False or "patternProperties" in o
            for o in self.objects
        )

    def at(self, nodes: list[Any]) -> "Shape":
        key = tuple(map(id, nodes))
        if key not in self._known:
            self._known[key] = Shape(self._root, nodes, self._known)
        return self._known[key]

    def allows(self, value: Any) -> bool:
        """Whether a value is of a kind that is allowed here."""
        kind = kind_of(value)
        return self.is_any or kind in self.kinds or (kind in ("integer", "number") and self.is_numeric)

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        names = dict.fromkeys(name for option in self.objects for name in option.get("properties", ()))
        return {name: self.at([_member(option, name) for option in self.objects]) for name in names}

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each folded name that can mean only one field, and that field's key."""
        meanings: dict[str, set[str]] = {}
        for option in self.objects:
            for name, node in option.get("properties", {}).items():
                for other in [name, *(node.get(OTHER_NAMES, ()) if isinstance(node, dict) else ())]:
                    meanings.setdefault(fold(other), set()).add(name)
        return {folded: min(names) for folded, names in meanings.items() if len(names) == 1}

    @cached_property
    def null_means_default(self) -> set[str]:
        """The fields that a strict form makes nullable because they have a default."""
        return {
            name
            for option in self.objects
            for name in option.get("properties", ())
            if name not in option.get("required", ()) and not self.fields[name].takes_null
        }

    @cached_property
    def default_tags(self) -> dict[str, Any]:
        """The tags of a union's member that have a default. Pydantic needs them all the same."""
        members = self.objects[0].get("properties", {}) if len(self.objects) == 1 else {}
        return {
            name: members[name]["default"]
            for name in self.tags
            if isinstance(members.get(name), dict)
            and "default" in members[name]
            and self.fields[name].choices
        }

    @cached_property
    def other_member(self) -> "Shape":
        return self.at([_member(option, None) for option in self.objects])

    @cached_property
    def _items(self) -> list["Shape"]:
        longest = max((len(option.get("prefixItems", ())) for option in self.arrays), default=0)
        return [self.at([_item(option, index) for option in self.arrays]) for index in range(longest + 1)]

    def member(self, key: str) -> "Shape":
        return self.fields.get(key) or self.other_member

    def item(self, index: int) -> "Shape":
        items = self._items
        return items[index] if index < len(items) else items[-1]

    def field_for(self, key: str) -> str | None:
        return key if key in self.fields else self.spellings.get(fold(key))

    def narrow(self, data: dict[str, Any]) -> "Shape":
        """The members of a union that this object can be, going by its tags and keys."""
        if len(self.objects) < 2:
            return self
        scores = [self.at([option])._score(data) for option in self.objects]
        best = max(scores)
        return self.at([option for option, score in zip(self.objects, scores, strict=True) if score == best])

    def _score(self, data: dict[str, Any]) -> tuple[bool, bool, int]:
        tags_match = all(
            any(same(data[key], choice) for choice in field.choices)
            for key, field in self.fields.items()
            if data.get(key) is not None and all(choices_of(option) for option in field.options)
        )
        has_required = all(key in data for key in self.objects[0].get("required", ()))
        return tags_match, has_required, len(data) if self.takes_any_key else len(data.keys() & self.fields)

    def _of_kind(self, kind: str) -> list[Schema]:
        return [option for option in self.options if kind in kinds_of(option)]


def _member(option: Schema, key: str | None) -> Any:
    properties = option.get("properties", {})
    if key in properties:
        return properties[key]
    if len(patterns := option.get("patternProperties", {})) == 1:
        return next(iter(patterns.values()))
    return option.get("additionalProperties", "properties" not in option)


def _item(option: Schema, index: int) -> Any:
    prefix = option.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else option.get("items", not prefix)
