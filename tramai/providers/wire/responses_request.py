"""Writes Responses requests."""

from collections.abc import Iterable, Iterator

from tramai.core.attachments import Image
from tramai.core.messages import Attachment, Message, ModelRequest, ToolCall
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json
from tramai.providers.wire.history import (
    CallIds,
    arguments_text,
    is_text,
    replay,
    result_text,
    titled_text,
    url_of,
)
from tramai.providers.wire.reasoning import effort, openai_reasons
from tramai_structured.given.tools import for_tool

LEAST_OUTPUT_TOKENS = 16  # The API refuses a lower limit.


def write(request: ModelRequest, vendor: Vendor) -> Json:
    ids = CallIds(r".{1,64}")
    items: list[Json] = []
    for message in request.messages:
        if message.role == "assistant":
            items += _assistant(message, ids)
        elif message.role == "tool":
            result = result_text(message)
            parts = _parts(result, message.attachments) if message.attachments else result
            items.append({"type": "function_call_output", "call_id": ids.of_result(message), "output": parts})
        elif message.attachments:
            items.append({"role": "user", "content": _parts(message.content, message.attachments)})
        else:
            items.append({"role": message.role, "content": message.content})

    body: Json = {"model": request.model, "input": items, "store": False}
    if request.temperature is not None and not (vendor.is_openai and openai_reasons(request, vendor)):
        body["temperature"] = request.temperature
    if level := effort(request, vendor):
        body["reasoning"] = {"effort": level}
    if request.show_reasoning and (level not in (None, "none") or openai_reasons(request, vendor)):
        body.setdefault("reasoning", {})["summary"] = "auto"
    if request.max_tokens is not None:
        body["max_output_tokens"] = max(request.max_tokens, LEAST_OUTPUT_TOKENS)
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": for_tool(tool.parameters),
                "strict": False,  # Left out, the server would make every optional argument required.
            }
            for tool in request.tools
        ]
    if (output := request.output_schema) is not None and output.native:
        schema = dict(output.schema)
        body["text"] = {
            "format": {"type": "json_schema", "name": output.name, "schema": schema, "strict": True}
        }
    return body


def _assistant(message: Message, ids: CallIds) -> Iterator[Json]:
    if not message.content and not message.tool_calls:
        return  # Reasoning is refused without the item that followed it.
    for fields, value in replay(message):
        if isinstance(value, ToolCall):
            call = {"call_id": ids.of_call(value), "name": value.name, "arguments": arguments_text(value)}
            yield {"type": "function_call", **fields, **call}
        elif "commentary" in fields:
            yield _message(fields.pop("commentary"), fields)
        elif value is None:
            yield fields
        elif value or "id" in fields:
            yield _message(value, fields)


def _message(text: str, fields: Json) -> Json:
    if "id" not in fields:
        return {"role": "assistant", **fields, "content": text}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", **fields, "content": content}


def _parts(text: str, attachments: Iterable[Attachment]) -> list[Json]:
    return [*([{"type": "input_text", "text": text}] if text else []), *map(_part, attachments)]


def _part(attachment: Attachment) -> Json:
    if isinstance(attachment, Image):
        return {"type": "input_image", "image_url": url_of(attachment), "detail": "auto"}
    if is_text(attachment):
        return {"type": "input_text", "text": titled_text(attachment)}
    if attachment.url:
        return {"type": "input_file", "file_url": attachment.url}
    return {
        "type": "input_file",
        "filename": attachment.name or "document.pdf",
        "file_data": url_of(attachment),
    }
