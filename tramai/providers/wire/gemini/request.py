"""Writes Gemini requests."""

import mimetypes
import re
from collections.abc import Iterator

from pydantic_core import from_json

from tramai.core.attachments import Image
from tramai.core.messages import Attachment, Message, ModelRequest, ToolCall, ToolSpec
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json
from tramai.providers.wire.gemini.names import to_gemini
from tramai.providers.wire.history import EMPTY, arguments_text, base64_of, is_text, replay, titled_text
from tramai_structured.given.tools import for_tool
from tramai_structured.strict import strict_form

# Gemini 3 demands a signature on a reply's first call, and takes this for a call that another model made.
_NO_SIGNATURE = "skip_thought_signature_validator"
_CANNOT_REASON = re.compile(r"(models/)?(gemini-(1|2\.0)|gemma|.*-(image|tts))")
_TAKES_A_BUDGET = re.compile(r"(models/)?gemini-2\.5")
_CAN_STOP_REASONING = re.compile(r"(models/)?gemini-2\.5-flash")
_HAS_MINIMAL = re.compile(r"(models/)?gemini-3(\.[0-7])?-flash")
_LACKS_MEDIUM = re.compile(r"(models/)?gemini-3-pro")
_BUDGETS = {"none": 128, "low": 2048, "medium": 8192, "high": 24_576}


def write(request: ModelRequest, vendor: Vendor) -> Json:
    """Gemini caches a stable prefix by itself, so `prompt_cache` adds nothing."""
    body: Json = {"contents": _contents(request)}
    if system := [
        {"text": each.content} for each in request.messages if each.role == "system" and each.content
    ]:
        body["systemInstruction"] = {"parts": system}
    if request.tools:
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in request.tools]}]
    settings: Json = {
        "temperature": request.temperature,
        "maxOutputTokens": request.max_tokens,
        "thinkingConfig": _thinking(request) or None,
    }
    if (output := request.output_schema) is not None and output.native:
        settings |= {"responseMimeType": "application/json", "responseJsonSchema": dict(output.schema)}
    if settings := {name: value for name, value in settings.items() if value is not None}:
        body["generationConfig"] = settings
    return body


def _contents(request: ModelRequest) -> list[Json]:
    contents: list[Json] = []
    calls: dict[str, Json] = {}  # how each call so far is named in its result
    shown: list[Json] = []  # the files that a round's tools returned
    role = ""

    def add(kind: str, parts: list[Json]) -> None:
        nonlocal role
        if parts and kind == role:  # a round's results must share one turn, with nothing else in it
            contents[-1]["parts"] += parts
        elif parts:
            role = kind
            contents.append({"role": "model" if kind == "assistant" else "user", "parts": parts})

    for message in request.messages:
        files = [_attachment(each) for each in message.attachments]
        if message.role == "tool":
            name = calls.get(message.tool_call_id or "", {"name": "unknown"})
            response = {"error" if message.is_error else "output": message.content}
            add("tool", [{"functionResponse": {**name, "response": response}}])
            shown += files
            continue
        add("user", shown)
        shown = []
        if message.role == "assistant":
            add("assistant", list(_said(message, request.model, calls)))
        elif message.role == "user":
            add(
                "user", [*files, {"text": message.content}] if message.content else files or [{"text": EMPTY}]
            )
    add("user", shown)
    return contents


def _said(message: Message, model: str, calls: dict[str, Json]) -> Iterator[Json]:
    """A signature goes back on the part that it came with."""
    needs_signature = not (_CANNOT_REASON.match(model) or _TAKES_A_BUDGET.match(model))
    for fields, value in replay(message):
        if isinstance(value, ToolCall):
            # Only an id of Gemini's own goes back. Other calls are matched by their names and order.
            name = {"name": to_gemini(value.name), **({"id": fields.pop("id")} if "id" in fields else {})}
            calls[value.id] = name
            stand_in = {"thoughtSignature": _NO_SIGNATURE} if needs_signature else {}
            needs_signature = False
            yield {"functionCall": {**name, "args": from_json(arguments_text(value))}, **stand_in, **fields}
        elif value is None:
            yield fields
        elif value or fields:
            yield {"text": value, **fields}


def _declaration(tool: ToolSpec) -> Json:
    parameters = {"type": "object", **for_tool(tool.parameters)}
    form = strict_form(parameters, "gemini")
    schema = parameters if form is None else form.schema
    return {"name": to_gemini(tool.name), "description": tool.description, "parametersJsonSchema": schema}


def _attachment(attachment: Attachment) -> Json:
    if attachment.url:
        usual = "image/jpeg" if isinstance(attachment, Image) else "application/pdf"
        kind = attachment.media_type or mimetypes.guess_type(attachment.url.partition("?")[0])[0] or usual
        return {"fileData": {"fileUri": attachment.url, "mimeType": kind}}
    if is_text(attachment):
        return {"text": titled_text(attachment)}
    return {"inlineData": {"mimeType": attachment.media_type, "data": base64_of(attachment)}}


def _thinking(request: ModelRequest) -> Json:
    """The nearest to `reasoning` that the model takes."""
    model, effort = request.model, request.reasoning
    if _CANNOT_REASON.match(model):
        return {}
    if effort == "none" and _CAN_STOP_REASONING.match(model):
        return {"thinkingBudget": 0}
    config: Json = {"includeThoughts": True} if request.show_reasoning else {}
    if effort is None:
        return config
    if _TAKES_A_BUDGET.match(model):
        budget = _BUDGETS[effort]
        if request.max_tokens is not None:  # thinking counts toward the limit, which is never raised
            least = 512 if "lite" in model else _BUDGETS["none"]
            budget = max(min(budget, request.max_tokens // 2), least)
        return config | {"thinkingBudget": budget}
    if effort == "none":
        return config | {"thinkingLevel": "MINIMAL" if _HAS_MINIMAL.match(model) else "LOW"}
    return config | {
        "thinkingLevel": "HIGH" if effort == "medium" and _LACKS_MEDIUM.match(model) else effort.upper()
    }
