"""A server's result as text for the model."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock


def result_text(result: "CallToolResult") -> str:
    parts = [_block_text(block) for block in result.content]
    structured = result.structured_content
    if structured is not None and not _repeats(parts, structured):
        parts.append(json.dumps(structured, ensure_ascii=False, separators=(",", ":")))
    return "\n".join(filter(None, parts))


def _repeats(parts: list[str], structured: object) -> bool:
    """Most servers send their data as text too: whole, or item by item from a `{"result": ...}` wrapper."""
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        forms = [[structured], [structured["result"]], structured["result"]]
    else:
        forms = [[structured]]
    values = [_value(part) for part in parts]
    return bool(parts) and (parts in forms or values in forms or structured in values)


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _block_text(block: "ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
    if block.type == "resource":
        text = getattr(block.resource, "text", None)
        if text is None:
            return f"[resource {block.resource.uri} ({block.resource.mime_type or 'binary'}), not shown]"
        return f"[resource {block.resource.uri}]\n{text}"
    return f"[{block.type} ({block.mime_type}), not shown]"
