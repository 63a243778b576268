"""A server's result as the model gets it: each part once, and binary data never as text."""

import base64
import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tramai.core.attachments import Document, Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

_BASE64 = re.compile(r"[\w+/=\r\n-]+", re.ASCII)
_BINARY = "[binary data, not shown]"
_WRAPPERS = frozenset({"result", "content", "text", "value", "data", "output"})
_HASH = re.compile("[0-9a-f]+")
_WORD = 20  # characters; a shorter text may be within structured content by chance


def read_result(result: "CallToolResult", *, attachments: bool = False) -> tuple[str, list[Attachment]]:
    """The text, and with `attachments` the images and documents that a model can be shown."""
    files = [_file(block) if attachments else None for block in result.content]
    parts = [_block_text(block, file is not None) for block, file in zip(result.content, files, strict=True)]
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    values = [_value(part) for part in parts]
    if (structured := result.structured_content) is not None:
        parts = _with_structured(parts, values, blocks, structured)
    text = "\n".join(filter(None, parts))
    binary = {data for data in map(_base64, _nodes([blocks, values, structured])) if data}
    for data in sorted(binary, key=len, reverse=True):  # one may be the start of another
        text = text.replace(data, _BINARY) if len(data) >= _WORD else text
    return text, [file for file in files if file is not None]


def _with_structured(parts: list[str], values: list[Any], blocks: list[Any], structured: Any) -> list[str]:
    """Most servers send their data twice, as content and as structured content, in one of several ways."""
    # What each block may be called in the structured content.
    forms = [
        {_key(form) for form in (part, value, block, _payload(block)) if form is not None}
        for part, value, block in zip(parts, values, blocks, strict=True)
    ]
    if parts and _repeats(structured, Counter(key for each in forms for key in each)):
        return parts
    members = list(structured.values()) if isinstance(structured, dict) else []
    repeated = set(map(_key, members)) if len(members) == 1 else set()  # its key says what the text is
    is_long = [len(_text(block)) >= _WORD for block in blocks]
    nodes = _nodes(structured) if any(is_long) else ()
    within = {_key(node) for node in nodes if isinstance(node, str | dict | list)}
    own = [
        part
        for part, keys, long in zip(parts, forms, is_long, strict=True)
        if keys.isdisjoint(repeated) and not (long and keys & within)
    ]
    return [*own, json.dumps(structured, ensure_ascii=False, separators=(",", ":"))]


def _repeats(data: Any, shown: Counter[str]) -> bool:
    """Whether `data` is among what is `shown`: whole, item by item, or under a wrapper such as "result"."""
    if _key(data) in shown:
        return True
    if isinstance(data, dict) and len(data) == 1:
        [(name, inner)] = data.items()
        is_word = not isinstance(inner, dict | list) and len(_key(inner)) < _WORD
        return (name in _WRAPPERS or not is_word) and _repeats(inner, shown)
    return isinstance(data, list) and bool(data) and Counter(map(_key, data)) <= shown


def _key(data: Any) -> str:
    """The same for equal data, and hashable, as a list may have thousands of items."""
    return json.dumps(data, sort_keys=True)


def _nodes(data: Any) -> Iterator[Any]:
    pending = [data]
    for node in pending:
        yield node
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


def _base64(node: Any) -> str | None:
    """The data of anything in the form of an image, a sound or a binary resource."""
    if isinstance(node, str) and node.startswith("data:"):
        return node.partition(";base64,")[2]
    if isinstance(node, dict) and node.keys() & {"mimeType", "mime_type", "uri"}:
        is_text = str(node.get("mimeType") or node.get("mime_type") or "text/").startswith("text/")
        data = node.get("blob", None if is_text else node.get("data"))
        if isinstance(data, str) and _BASE64.fullmatch(data) and not _HASH.fullmatch(data):
            return data
    return None


def _text(block: dict[str, Any]) -> str:
    return str(block.get("resource", block).get("text", ""))


def _payload(block: dict[str, Any]) -> Any:
    return _text(block) or _base64(block.get("resource", block))


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _file(block: "ContentBlock") -> Attachment | None:
    """None for text, and for what no model takes, such as a sound or damaged data."""
    source: Any = block.resource if block.type == "resource" else block
    if data := getattr(source, "blob", None) or getattr(source, "data", None):
        for kind in (Image, Document):
            with contextlib.suppress(ConfigurationError, ValueError):
                return kind.from_bytes(base64.b64decode(data), media_type=source.mime_type)
    return None


def _block_text(block: "ContentBlock", is_attached: bool) -> str:
    fate = "attached" if is_attached else "not shown"
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
    if block.type == "resource":
        text = getattr(block.resource, "text", None)
        if text is None:
            return f"[resource {block.resource.uri} ({block.resource.mime_type or 'binary'}), {fate}]"
        return f"[resource {block.resource.uri}]\n{text}"
    return f"[{block.type} ({block.mime_type}), {fate}]"
