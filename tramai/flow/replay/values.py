"""How recorded values are shown, and what a redactor hides of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tramai.flow.events import Event
from tramai.flow.values import Json
from tramai.redaction.redactor import Redactor

# JSON would escape these, or lay them out from the left: Hebrew, Arabic and their neighbours in Unicode.
_NEEDS_TEXT = re.compile('[\n\t"\\\\\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]')
_LONG, _PREVIEW, _DEEPEST = 80, 120, 8
# The keys of events, and of their parts, that hold what users, stages or models wrote.
_CONTENT = frozenset(
    ("input", "output", "value", "sent", "session", "session_id", "changed", "removed", "notes", "metadata")
) | {
    "text",
    "reason",
    "message",
    "traceback",
    "reply",
    "failures",
    "content",
    "attachments",
    "arguments",
    "result",
}
_PARTS = frozenset(("failure", "messages", "tool_calls", "tools", "requests"))


class Fields(NamedTuple):
    """An object or a list that is shown item by item, so that the text in it can be read as text."""

    is_list: bool
    entries: list[tuple[str, "Fields | Json"]]


def shaped(value: Json, depth: int = 0) -> Fields | Json:
    if depth >= _DEEPEST or not isinstance(value, dict | list):
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    entries = [(str(key), shaped(item, depth + 1)) for key, item in items]
    has_text = any(isinstance(item, Fields) or _is_text(item) for _, item in entries)
    return Fields(isinstance(value, list), entries) if has_text else value


def unescaped(text: Json) -> Json:
    """The data of JSON text, such as a tool's arguments, if that is easier to read than the text."""
    data = _data_in(text)
    return data if isinstance(shaped(data), Fields) else text


def preview(value: Json) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace("\\n", " ")
    return " ".join(text[:_PREVIEW].split()) + ("…" if len(text) > _PREVIEW else "")


def type_name(schema: Json) -> str:
    """A few words for a JSON Schema."""
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return " or ".join(json.dumps(each, ensure_ascii=False) for each in choices)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(type_name, members))
    if isinstance(schema.get("items"), dict):
        return f"list of {type_name(schema['items'])}"
    name = schema.get("title") or schema.get("$ref", "").rpartition("/")[2] or schema.get("type")
    return " or ".join(name) if isinstance(name, list) else str(name or "any JSON")


def redacted(events: Sequence[Event], redactors: Sequence[Redactor]) -> list[Event]:
    def within(part: Json) -> Json:
        if isinstance(part, list):
            return [within(each) for each in part]
        if not isinstance(part, dict):
            return part
        return {
            key: hidden(item, redactors) if key in _CONTENT else within(item) if key in _PARTS else item
            for key, item in part.items()
        }

    return [replace(event, data=within(event.data)) for event in events]


def hidden(value: Json, redactors: Sequence[Redactor]) -> Json:
    """Keys and numbers can be secrets too."""
    if isinstance(value, dict):
        result: dict[str, Json] = {}
        for position, (key, item) in enumerate(value.items(), 1):
            name = hidden(key, redactors)
            result[f"{name} ({position})" if name in result else name] = hidden(item, redactors)
        return result
    if isinstance(value, list):
        return [hidden(item, redactors) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    for redactor in redactors:
        text = redactor._text(text, is_json=_data_in(text) is not None)
    return value if text == str(value) else text


def _is_text(value: Json) -> bool:
    return isinstance(value, str) and (len(value) > _LONG or _NEEDS_TEXT.search(value) is not None)


def _data_in(text: Json) -> Json:
    if isinstance(text, str) and text.lstrip().startswith(("{", "[")):
        try:
            data = json.loads(text)
            json.dumps(data, ensure_ascii=False).encode()  # half of a surrogate pair could not be saved
        except (ValueError, RecursionError):
            return None
        return data
    return None
