"""Writes Chat Completions requests."""

import re

from tramai.core.attachments import Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message, ModelRequest
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json
from tramai.providers.wire.history import (
    CACHE_MARK,
    CallIds,
    arguments_text,
    is_text,
    result_text,
    titled_text,
    url_of,
)
from tramai.providers.wire.reasoning import effort, openai_reasons
from tramai_structured.given.tools import for_tool

# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_MISTRALS = re.compile(r"(?i)stral|mixtral")  # They want call ids of nine letters or digits, on any server.


def write(request: ModelRequest, vendor: Vendor) -> Json:
    body: Json = {"model": request.model, "messages": _messages(request, vendor)}
    if request.temperature is not None and not (vendor.is_openai and openai_reasons(request, vendor)):
        body["temperature"] = request.temperature
    if level := effort(request, vendor):
        body[vendor.reasoning_field] = {
            "reasoning_effort": level,
            "reasoning": {"effort": level},
            "chat_template_kwargs": {"enable_thinking": level != "none", "reasoning_effort": level},
        }[vendor.reasoning_field]
    if request.prompt_cache and re.match(vendor.models_with_cache_marks, request.model):
        _mark_for_cache(body["messages"])
    if request.max_tokens is not None:
        newer = re.match(vendor.models_with_completion_tokens, request.model)
        body["max_completion_tokens" if newer else "max_tokens"] = request.max_tokens
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": for_tool(tool.parameters),
                },
            }
            for tool in request.tools
        ]
    output = request.output_schema
    if output is not None and output.native:
        schema: Json = {"name": output.name, "schema": dict(output.schema)}
        if vendor.schema is None or vendor.schema.dialect == "openai":
            schema["strict"] = True
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif vendor.json_object and _suits_json_object(request):
        body["response_format"] = {"type": "json_object"}
    return body


def _suits_json_object(request: ModelRequest) -> bool:
    """That mode gives only an object, and is refused unless the prompt names JSON."""
    if request.output_schema is None or request.tools or request.output_schema.schema.get("type") != "object":
        return False
    return any("json" in message.content.lower() for message in request.messages)


def _messages(request: ModelRequest, vendor: Vendor) -> list[Json]:
    if vendor.levels == "mistral" or _MISTRALS.search(request.model):
        ids = CallIds("[a-zA-Z0-9]{9}", prefix="", digits=9)
    else:
        ids = CallIds(vendor.call_ids)
    sent: list[Json] = []
    files: list[Json] = []  # of a round's results. Only a user message takes them, after the last result.
    for message in request.messages:
        if files and message.role != "tool":
            sent.append({"role": "user", "content": files})
            files = []
        if message.role == "assistant":
            if message.content or message.tool_calls:  # Several servers refuse an empty one.
                sent.append(_assistant(message, vendor, ids, bool(request.tools)))
        elif message.role == "tool":
            id, result = ids.of_result(message), result_text(message)
            if message.attachments:
                result = result or "The result is attached below."
                files.append({"type": "text", "text": f"Attached to the result of the tool call {id}:"})
                files += [_part(each, vendor) for each in message.attachments]
            sent.append({"role": "tool", "tool_call_id": id, "content": result})
        elif message.role == "system" and sent and sent[-1]["role"] == "system":
            # Some chat templates take only one system message.
            sent[-1]["content"] += f"\n\n{message.content}"
        elif message.attachments:
            text = [{"type": "text", "text": message.content}] if message.content else []
            sent.append(
                {"role": "user", "content": text + [_part(each, vendor) for each in message.attachments]}
            )
        else:
            sent.append({"role": message.role, "content": message.content})
    return [*sent, {"role": "user", "content": files}] if files else sent


def _mark_for_cache(sent: list[Json]) -> None:
    """Mark the system prompt, the end of the history and, in a tool loop, the latest result."""
    prompt = max((place for place, message in enumerate(sent) if message["role"] == "user"), default=0)
    for place, message in enumerate(sent):
        ends_prefix = place == prompt - 1 or prompt < place == len(sent) - 1
        if message["content"] and (ends_prefix or (place == 0 and message["role"] == "system")):
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1] |= CACHE_MARK


def _assistant(message: Message, vendor: Vendor, ids: CallIds, has_tools: bool) -> Json:
    data = message.provider_data if isinstance(message.provider_data, dict) else {}
    sent: Json = {"role": "assistant", "content": message.content or None}
    if "reasoning_details" in data:
        sent["reasoning_details"] = data["reasoning_details"]
    if (vendor.needs_reasoning_content and has_tools) or (message.tool_calls and "reasoning_content" in data):
        sent["reasoning_content"] = data.get("reasoning_content", "")
    if message.tool_calls:
        calls: list[Json] = [
            {
                "id": ids.of_call(call),
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_text(call)},
            }
            for call in message.tool_calls
        ]
        extras = data.get("extra_content") or (
            [_UNSIGNED] * len(calls) if vendor.needs_thought_signature else []
        )
        for call, extra in zip(calls, extras, strict=False):
            if extra:
                call["extra_content"] = extra
        sent["tool_calls"] = calls
    return sent


def _part(attachment: Attachment, vendor: Vendor) -> Json:
    if isinstance(attachment, Image) or (vendor.pdf_as_image and not is_text(attachment)):
        return {"type": "image_url", "image_url": {"url": url_of(attachment)}}
    if is_text(attachment):
        return {"type": "text", "text": titled_text(attachment)}
    if attachment.url and not vendor.document_urls:
        raise ConfigurationError(
            f"Chat Completions at {vendor.name} takes no document by URL. "
            'Use Document.from_bytes(), or a provider with api="responses".'
        )
    return {
        "type": "file",
        "file": {"filename": attachment.name or "document.pdf", "file_data": url_of(attachment)},
    }
