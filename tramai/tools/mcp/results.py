"""A server's result as the model gets it: each part once, and binary data never as text."""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tramai.core.attachments import Document, Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

_BINARY = "[binary data, not shown]"
_WORD = 20  # characters; a shorter text may be within structured content by chance


def read_result(result: "CallToolResult", *, attachments: bool = False) -> tuple[str, list[Attachment]]:
    """The text, and with `attachments` the images and documents that a model can be shown."""
    files = [_file(block) if attachments else None for block in result.content]
    parts = [_block_text(block, file is not None) for block, file in zip(result.content, files, strict=True)]
    if (structured := result.structured_content) is not None:
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
        parts = _with_structured(parts, blocks, structured)
    return "\n".join(filter(None, parts)), [file for file in files if file is not None]


def _with_structured(parts: list[str], blocks: list[dict[str, Any]], structured: Any) -> list[str]:
    """Most servers send their data twice, as content and as structured content, in one of several ways."""
    values = [_value(part) for part in parts]
    if not (parts and _repeats(structured, [*parts, *values, *blocks, *map(_payload, blocks)])):
        within = list(_nodes(structured))
        parts = [
            part
            for part, value in zip(parts, values, strict=True)
            if len(part) < _WORD or not (part in within or value in within)
        ]
        parts.append(json.dumps(structured, ensure_ascii=False, separators=(",", ":")))
    for data in filter(None, map(_base64, _nodes([blocks, structured]))):
        parts = [part.replace(data, _BINARY) if len(data) >= _WORD else part for part in parts]
    return parts


def _repeats(data: Any, shown: list[Any]) -> bool:
    """Whether `data` is among what is `shown`: whole, item by item, or under a wrapper such as "result"."""
    if data is not None and data in shown:
        return True
    if isinstance(data, dict) and len(data) == 1:
        return _repeats(next(iter(data.values())), shown)
    return isinstance(data, list) and bool(data) and all(each is not None and each in shown for each in data)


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
        return data if isinstance(data, str) and " " not in data else None
    return None


def _payload(block: dict[str, Any]) -> Any:
    inner = block.get("resource", block)
    return inner.get("text") or _base64(inner)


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
