"""Writes Anthropic Messages requests."""

from collections.abc import Iterator

from pydantic_core import from_json

from tramai.core.attachments import Image
from tramai.core.messages import Attachment, Message, ModelRequest, ToolCall
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json
from tramai.providers.wire.history import (
    CACHE_MARK,
    EMPTY,
    CallIds,
    arguments_text,
    base64_of,
    is_text,
    replay,
    text_of,
)
from tramai.providers.wire.reasoning import claude_output_tokens, claude_thinking
from tramai_structured.given.tools import for_tool

_THINKING = ("thinking", "redacted_thinking")


def write(request: ModelRequest, vendor: Vendor) -> Json:
    """`temperature` is left out: this version of the API rejects it on every model."""
    ids = CallIds(r"[a-zA-Z0-9_-]+")
    system: list[str] = []
    turns: list[Json] = []
    history: Json | None = None  # the last block before the prompt
    for message in request.messages:
        if message.role == "user" and turns:
            history = turns[-1]["content"][-1]
        if message.role == "system":
            system.append(message.content)
        elif blocks := list(_blocks(message, ids)):
            role = "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1]["role"] == role:  # A round's results must share one turn.
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})

    body: Json = {"model": request.model, "max_tokens": claude_output_tokens(request), "messages": turns}
    if any(system):
        body["system"] = "\n\n".join(system)
    if request.tools:
        body["tools"] = [
            {
                "name": tool.name,
                "description": tool.description,
                "input_schema": for_tool(tool.parameters),
            }
            for tool in request.tools
        ]
    if (output := request.output_schema) is not None and output.native:
        body["output_config"] = {"format": {"type": "json_schema", "schema": dict(output.schema)}}
    thinking, effort = claude_thinking(request)
    if thinking:
        body["thinking"] = thinking
    if effort:
        body.setdefault("output_config", {})["effort"] = effort
    if request.prompt_cache:
        _mark_for_cache(body, history, in_tool_loop=request.messages[-1].role == "tool")
    return body


def _mark_for_cache(body: Json, history: Json | None, *, in_tool_loop: bool) -> None:
    """A mark covers all before it, in the order tools, system, messages. The API takes four."""
    if "system" in body:
        body["system"] = [{"type": "text", "text": body["system"]}]
    first = body.get("system") or body.get("tools")
    for block in (first and first[-1], history, in_tool_loop and body["messages"][-1]["content"][-1]):
        if block and block.get("type") not in _THINKING:
            block |= CACHE_MARK


def _blocks(message: Message, ids: CallIds) -> Iterator[Json]:
    """Blank text is left out, since the API refuses it."""
    if message.role == "tool":
        id = ids.of_result(message)
        content: str | list[Json] = message.content or ("Error" if message.is_error else "")
        if message.attachments:
            text = [{"type": "text", "text": message.content}] if message.content.strip() else []
            content = [*text, *map(_attachment, message.attachments)]
        yield {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": message.is_error}
    elif message.role == "user":
        yield from map(_attachment, message.attachments)
        if message.content.strip():
            yield {"type": "text", "text": message.content}
        elif not message.attachments:
            yield {"type": "text", "text": EMPTY}
    elif message.content.strip() or message.tool_calls or _ran_tools(message):
        for fields, value in replay(message):
            if isinstance(value, ToolCall):
                call = {
                    "id": ids.of_call(value),
                    "name": value.name,
                    "input": from_json(arguments_text(value)),
                }
                yield {"type": "tool_use", **fields, **call}
            elif value is None:
                yield fields
            elif value.strip():
                yield {"type": "text", "text": value, **fields}


def _ran_tools(message: Message) -> bool:
    """Whether it holds the work of the vendor's own tools, as a paused reply with no text does."""
    layout = message.provider_data if isinstance(message.provider_data, list) else []
    return any(part.get("type") not in (None, *_THINKING) for part in layout)


def _attachment(attachment: Attachment) -> Json:
    if attachment.url:
        source: Json = {"type": "url", "url": attachment.url}
    elif is_text(attachment):
        source = {"type": "text", "media_type": "text/plain", "data": text_of(attachment)}
    else:
        source = {"type": "base64", "media_type": attachment.media_type, "data": base64_of(attachment)}
    if isinstance(attachment, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | ({"title": attachment.name} if attachment.name else {})
