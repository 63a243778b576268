"""A method's types in a form that can be stored, read and compared."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json


def signature_of(parameters: Mapping[str, Any], returns: Mapping[str, Any] | None) -> dict[str, Any]:
    """From the parameters' annotations, and the schema of the answer, which is `None` for text."""
    return {
        "parameters": {name: _outline(_schema(annotation)) for name, annotation in parameters.items()},
        "returns": "string" if returns is None else _outline(returns),
    }


def labels_of(signature: Mapping[str, Any]) -> list[Any]:
    """Every answer that the method can give, or none if its type is not a choice."""
    return _choices(signature["returns"])


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    found = []
    if then.get("parameters") != now["parameters"] or list(then["parameters"]) != list(now["parameters"]):
        found.append(
            f"its parameters were {_text(then.get('parameters'))}, and are {_text(now['parameters'])}"
        )
    if _text(then.get("returns")) != _text(now["returns"]):
        before, after = ({_text(each) for each in _choices(side.get("returns"))} for side in (then, now))
        if before and after:
            sides = {"gained": after - before, "lost": before - after}
            found += [f"it has {verb} the labels {', '.join(sorted(it))}" for verb, it in sides.items() if it]
        else:
            found.append(f"it returned {_text(then.get('returns'))}, and returns {_text(now['returns'])}")
    return found


def _schema(annotation: Any) -> Mapping[str, Any]:
    try:
        return TypeAdapter(annotation).json_schema()
    except PydanticUserError:  # no annotation, or one that is not data
        return {}


def _choices(outline: Any) -> list[Any]:
    return list(outline["one of"]) if isinstance(outline, dict) and "one of" in outline else []


def _text(value: Any) -> str:
    return to_json(value).decode()


def _outline(root: Mapping[str, Any]) -> Any:
    """A schema's fields, types and labels. Names of classes, descriptions and order are left out."""

    def outline(schema: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(schema, Mapping):
            return "any"
        if (reference := schema.get("$ref")) is not None:
            target = root.get("$defs", {}).get(reference.rpartition("/")[2])
            return "itself" if reference in within else outline(target, (*within, reference))
        if members := schema.get("anyOf") or schema.get("oneOf"):
            parts = [outline(each, within) for each in members]
            if all(map(_choices, parts)):
                return _one_of([label for part in parts for label in _choices(part)])
            return {"any of": sorted(parts, key=_text)}
        if "enum" in schema or "const" in schema:
            return _one_of(schema["enum"] if "enum" in schema else [schema["const"]])
        if (kind := schema.get("type", "any")) in ("boolean", "null"):
            return _one_of([False, True] if kind == "boolean" else [None])
        if fields := schema.get("properties"):
            return {"fields": {name: outline(fields[name], within) for name in sorted(fields)}}
        if kind == "array":
            return [outline(each, within) for each in schema.get("prefixItems") or [schema.get("items")]]
        if kind == "object":
            return {"values": outline(schema.get("additionalProperties"), within)}
        return schema.get("format", kind)

    return outline(root, ())


def _one_of(labels: list[Any]) -> dict[str, Any]:
    by_text = {_text(label): label for label in labels}
    return {"one of": [by_text[text] for text in sorted(by_text)]}
