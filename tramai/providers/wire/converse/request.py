"""Writes Converse requests."""

import itertools
import re
from collections.abc import Iterator

from pydantic_core import from_json, to_json

from tramai.core.attachments import Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message, ModelRequest, ToolCall, ToolSpec
from tramai.core.tokens import DEFAULT_OUTPUT_TOKENS
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json
from tramai.providers.wire.history import (
    EMPTY,
    CallIds,
    arguments_text,
    base64_of,
    is_text,
    replay,
    result_text,
    titled_text,
)
from tramai.providers.wire.reasoning import claude_output_tokens, claude_thinking
from tramai_structured.given.tools import for_tool

_TAKES_AN_EFFORT = re.compile(r"openai\.gpt-|nova-([2-9])")
_TAKES_CACHE_POINTS = re.compile(
    r"anthropic\.claude-(?!3-(haiku|opus|sonnet|5-sonnet-20240620))|nova|application-inference"
)
_REFUSES_TEMPERATURE = re.compile(r"claude-[a-z]+-(4-[7-9]|[5-9])")  # any but its default
_CACHE_POINT = {"cachePoint": {"type": "default"}}


def write(request: ModelRequest, vendor: Vendor) -> Json:
    body: Json = {"messages": _messages(request)}
    caches = request.prompt_cache and _TAKES_CACHE_POINTS.search(request.model)
    if system := [
        {"text": each.content} for each in request.messages if each.role == "system" and each.content.strip()
    ]:
        body["system"] = [*system, _CACHE_POINT] if caches else system
    if tools := request.tools or _tools_of_history(request):
        body["toolConfig"] = {"tools": [_specification(tool) for tool in tools]}
    output_config: Json = {}
    if (output := request.output_schema) is not None and output.native:
        structure = {"jsonSchema": {"name": output.name, "schema": to_json(output.schema).decode()}}
        output_config["textFormat"] = {"type": "json_schema", "structure": structure}
    settings: Json = {"maxTokens": output_tokens(request), "temperature": request.temperature}
    if "claude" in request.model:
        thinking, effort = claude_thinking(request)
        own: Json = {"thinking": thinking, "output_config": effort and {"effort": effort}}
        if own := {name: value for name, value in own.items() if value}:
            body["additionalModelRequestFields"] = own
        if thinking.get("type") in ("enabled", "adaptive") or _REFUSES_TEMPERATURE.search(request.model):
            settings["temperature"] = None
    elif request.reasoning == "none" and "openai.gpt-" in request.model:  # Nova reasons only if told to
        output_config["effort"] = "low"
    elif request.reasoning not in (None, "none") and _TAKES_AN_EFFORT.search(request.model):
        output_config["effort"] = request.reasoning
    if settings := {name: value for name, value in settings.items() if value is not None}:
        body["inferenceConfig"] = settings
    if output_config:
        body["outputConfig"] = output_config
    return body


def output_tokens(request: ModelRequest) -> int | None:
    """A Claude that thinks needs more room than Bedrock's default gives."""
    if request.max_tokens is None and "claude" in request.model:
        return limit if (limit := claude_output_tokens(request)) > DEFAULT_OUTPUT_TOKENS else None
    return request.max_tokens


def _messages(request: ModelRequest) -> list[Json]:
    """Roles must take turns, starting with the user."""
    ids, numbers = CallIds(r"[a-zA-Z0-9_-]{1,64}"), itertools.count(1)
    turns: list[Json] = []
    history: Json | None = None  # the turn before the prompt
    for message in request.messages:
        if message.role != "system" and (blocks := list(_blocks(message, request.model, ids, numbers))):
            role = "assistant" if message.role == "assistant" else "user"
            if message.role == "user" and turns and turns[-1]["role"] == "assistant":
                history = turns[-1]
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
    if not turns or turns[0]["role"] == "assistant":
        turns.insert(0, {"role": "user", "content": [{"text": "."}]})
    if request.prompt_cache and _TAKES_CACHE_POINTS.search(request.model):
        in_tool_loop = request.messages[-1].role == "tool" and "claude" in request.model
        for turn in filter(None, (history, turns[-1] if in_tool_loop else None)):
            turn["content"].append(_CACHE_POINT)
    return turns


def _blocks(message: Message, model: str, ids: CallIds, numbers: Iterator[int]) -> Iterator[Json]:
    """Blank text is left out, since Bedrock refuses it."""
    files = [_attachment(each, numbers) for each in message.attachments]
    if message.role == "tool":
        has_status = bool(re.search("claude|nova", model))  # other models refuse that field
        text = message.content if has_status else result_text(message)
        result = {
            "toolUseId": ids.of_result(message),
            "content": [{"text": text if text.strip() else EMPTY}, *files],
        }
        yield {"toolResult": result | ({"status": "error"} if has_status and message.is_error else {})}
    elif message.role == "user":
        yield from files
        stand_in = "(see the attachment)" if files else EMPTY  # a document must have text beside it
        yield {"text": message.content if message.content.strip() else stand_in}
    elif message.content.strip() or message.tool_calls:
        for fields, value in replay(message):
            if isinstance(value, ToolCall):
                arguments = from_json(arguments_text(value))
                yield {"toolUse": {"toolUseId": ids.of_call(value), "name": value.name, "input": arguments}}
            elif value is None:
                yield fields
            elif value.strip():
                yield {"text": value}


def _attachment(attachment: Attachment, numbers: Iterator[int]) -> Json:
    if attachment.url:
        kind = type(attachment).__name__
        raise ConfigurationError(f"Bedrock fetches no URL. Use {kind}.from_bytes() or {kind}.from_path().")
    if is_text(attachment):
        return {"text": titled_text(attachment)}
    source = {"bytes": base64_of(attachment)}
    if isinstance(attachment, Image):
        return {"image": {"format": (attachment.media_type or "").removeprefix("image/"), "source": source}}
    # A name takes letters, digits, hyphens, brackets and single spaces, and no two may be the same.
    name = " ".join(re.findall(r"[A-Za-z0-9()\[\]-]+", attachment.name or "")) or "Document"
    return {
        "document": {"format": "pdf", "name": f"{name[:150].strip()} ({next(numbers)})", "source": source}
    }


def _tools_of_history(request: ModelRequest) -> list[ToolSpec]:
    """Bedrock refuses earlier tool calls in a request that has no tools."""
    names = dict.fromkeys(call.name for message in request.messages for call in message.tool_calls)
    return [ToolSpec(name, "No longer available. Do not call it.", {"properties": {}}) for name in names]


def _specification(tool: ToolSpec) -> Json:
    described = {"description": tool.description} if tool.description.strip() else {}  # it may not be empty
    return {
        "toolSpec": {
            "name": tool.name,
            **described,
            "inputSchema": {"json": {"type": "object", **for_tool(tool.parameters)}},
        }
    }
