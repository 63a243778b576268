"""Matches a request to one that the first release recorded, where tramai itself has since reworded it."""

import re
from typing import Any

Json = dict[str, Any]

_ENUM_MEMBER = re.compile(r"[A-Z_]\w*\.\w+")  # how it wrote a tool's result that was a `str` enum


def is_reworded(recorded: Json, sent: Json) -> bool:
    """Both are as `described` gives them."""
    parts = {"tools": _same_tool, "messages": _same_message}
    for name, is_same in parts.items():
        old, new = recorded.get(name, ()), sent.get(name, ())
        if len(old) != len(new) or not all(map(is_same, old, new)):
            return False
    ignored = dict.fromkeys(parts)
    return bool(_without_required_tags(recorded | ignored) == _without_required_tags(sent | ignored))


def _same_tool(recorded: Json, sent: Json) -> bool:
    """It read docstrings otherwise, and did not offer a function's `*args`."""
    recorded, sent = _without_descriptions(recorded), _without_descriptions(sent)
    offered, known = (tool["parameters"].get("properties", {}) for tool in (sent, recorded))
    added = offered.keys() - known.keys()
    if len(added) == 1 and offered[name := added.pop()].get("type") == "array":
        del offered[name]
    return bool(recorded == sent)


def _same_message(recorded: Json, sent: Json) -> bool:
    if recorded["role"] != "tool" or recorded | {"content": ""} != sent | {"content": ""}:
        return recorded == sent
    old, new = ("".join(each.get("content", "")) for each in (recorded, sent))
    content, _, structured = old.rpartition("\n")  # it sent some MCP results twice, once in each form
    was_twice = bool(content) and structured.startswith("{") and new in (content, structured)
    return old == new or was_twice or bool(_ENUM_MEMBER.fullmatch(old) and not _ENUM_MEMBER.fullmatch(new))


def _without_descriptions(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_descriptions(each) for each in node]
    if not isinstance(node, dict):
        return node
    kept = (key for key in node if key != "description" or isinstance(node[key], dict))
    return {key: _without_descriptions(node[key]) for key in kept}


def _without_required_tags(node: Any) -> Any:
    """It let the tag of a union's member be left out of a strict schema, if that had a default."""
    if not isinstance(node, dict):
        return node
    bare = {key: _without_required_tags(each) for key, each in node.items()}
    if isinstance(fields := node.get("properties"), dict) and isinstance(node.get("required"), list):
        tags = {name for name, field in fields.items() if isinstance(field, dict) and "default" in field}
        bare["required"] = [name for name in node["required"] if name not in tags]
    return bare
