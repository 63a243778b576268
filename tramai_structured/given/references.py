"""Walks a JSON Schema, and turns its references into the one form that every reader knows."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tramai_structured.shape import Schema

# Keywords that hold a schema or a list of them, and keywords that hold schemas by name.
_NESTING = frozenset({
    "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties",
    "unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
})  # fmt: skip
_NAMING = frozenset({
    "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions",
})  # fmt: skip
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_TARGETS = ("$defs", "definitions", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor")
_PLAIN = re.compile(r"#/(\$defs|definitions)/([^/%~]+)")


def map_subschemas(node: Mapping[str, Any], change: Callable[[Schema], Any]) -> Schema:
    """A copy of `node`, with `change` applied to the schemas right below it. Data such as `enum` stays."""

    def changed(child: Any) -> Any:
        if isinstance(child, list):
            return [changed(each) for each in child]
        return change(child) if isinstance(child, dict) else child

    result = dict(node)
    for key, value in node.items():
        if key in _NESTING:
            result[key] = changed(value)
        elif key in _NAMING and isinstance(value, dict):
            result[key] = {name: changed(child) for name, child in value.items()}
    return result


def subschemas(root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The schema, and all those within it."""
    pending = [root]
    for node in pending:
        yield node
        map_subschemas(node, pending.append)


def with_plain_references(root: Schema) -> Schema:
    """An equal schema whose references all have the form `#/$defs/name`.

    Raises:
        ValueError: A reference points outside the schema. Nothing is ever fetched.
    """
    references = (node[key] for node in subschemas(root) for key in _REFERENCES if key in node)
    return root if all(_is_plain(each, root) for each in references) else _gathered(root)


def _is_plain(reference: object, root: Schema) -> bool:
    match = _PLAIN.fullmatch(str(reference))
    return match is not None and match[2] in root.get(match[1], ())


def _gathered(root: Schema) -> Schema:
    """Copy each reference's target into `$defs`."""
    from referencing import Registry, exceptions, jsonschema

    draft = jsonschema.specification_with(str(root.get("$schema")), default=jsonschema.DRAFT202012)
    # Two schemas in one type share their `$defs`, so a name says whose it is.
    owner = hashlib.sha256(json.dumps(root, default=repr).encode()).hexdigest()[:6]
    names: dict[int, str] = {}
    targets: list[Any] = []

    def name_of(reference: str, resolver: Any) -> str:
        try:
            target = resolver.lookup(reference)
        except (exceptions.Unresolvable, ValueError, TypeError, AttributeError):
            target = None
        if target is None or not isinstance(target.contents, dict | bool):
            raise ValueError(
                f"The JSON Schema refers to {reference!r}, which is not within it. Nothing is fetched: "
                'put the definition under "$defs".'
            )
        if id(target.contents) not in names:
            word = re.sub(r"[^A-Za-z0-9]", "", reference.rpartition("/")[2]) or "root"
            names[id(target.contents)] = f"{word}_{owner}_{len(names)}"
            targets.append(target)
        return names[id(target.contents)]

    def rewritten(node: Any, resolver: Any) -> Any:
        if not isinstance(node, dict):
            return node
        result = map_subschemas(
            {key: value for key, value in node.items() if key not in (*_TARGETS, *_REFERENCES, "$schema")},
            lambda child: rewritten(child, resolver.in_subresource(draft.create_resource(child))),
        )
        for key in _REFERENCES:
            if key in node:
                result["$ref"] = f"#/$defs/{name_of(str(node[key]), resolver)}"
        return result

    result: Schema = rewritten(root, Registry().resolver_with_root(draft.create_resource(root)))
    # `targets` grows during this loop, as a target may have references of its own.
    result["$defs"] = {names[id(each.contents)]: rewritten(each.contents, each.resolver) for each in targets}
    return result
