"""What the writers of all formats share: call ids, tool results, attachments and earlier replies."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterator

from pydantic_core import from_json, to_json

from tramai.core.attachments import Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message, ToolCall
from tramai.providers.wire.common import Json

# In place of blank text, which servers refuse. Without the user's turn, a model continues its last reply.
EMPTY = "(empty)"
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


class CallIds:
    """Renames the call ids that a vendor would refuse: another vendor's, or one that two rounds share.

    The names depend only on the messages before them, so each round sends the same history.
    """

    def __init__(self, pattern: str, *, prefix: str = "call_", digits: int = 24) -> None:
        self._pattern, self._prefix, self._digits = pattern, prefix, digits
        self._latest: dict[str, str] = {}
        self._used: set[str] = set()

    def of_call(self, call: ToolCall) -> str:
        id = call.id
        if id in self._used or not re.fullmatch(self._pattern, id):
            id = self._prefix + hashlib.sha256(f"{len(self._used)}:{id}".encode()).hexdigest()[: self._digits]
        self._used.add(id)
        self._latest[call.id] = id
        return id

    def of_result(self, message: Message) -> str:
        id = message.tool_call_id or ""
        return self._latest.get(id, id)


def arguments_text(call: ToolCall) -> str:
    """Servers refuse a history whose arguments are no JSON object, so a model's mistake is wrapped in one."""
    text = call.arguments or "{}"
    with contextlib.suppress(ValueError):
        if isinstance(from_json(text, allow_inf_nan=False), dict):
            return text
    return to_json({"invalid_arguments": text}).decode()


def result_text(message: Message) -> str:
    """A tool's result, for a format that has no flag for a failure."""
    if message.is_error and not message.content.lower().startswith("error"):
        return f"Error: {message.content}"
    return message.content


def replay(message: Message) -> Iterator[tuple[Json, str | ToolCall | None]]:
    """An assistant message's parts in their first order, each with its text, its call, or `None` if opaque.

    `provider_data` holds only the places of text ("text_length") and of calls ("call"). Their content
    comes from the message, so what an interceptor took out of it is not kept or sent.
    """
    layout: list[Json] = message.provider_data if isinstance(message.provider_data, list) else []
    text, calls = message.content, list(message.tool_calls)
    lengths = [part["text_length"] for part in layout if "text_length" in part]
    unchanged = sum(lengths) == len(text)
    for part in layout:
        fields = {name: value for name, value in part.items() if name not in ("text_length", "call")}
        if "text_length" in part:
            length = part["text_length"] if unchanged else len(text)
            yield fields, text[:length]
            text = text[length:]
        elif "call" not in part:
            yield fields, None
        elif calls:
            yield fields, calls.pop(0)
    if text:
        yield {}, text
    for call in calls:
        yield {}, call


def is_text(attachment: Attachment) -> bool:
    return not (isinstance(attachment, Image) or attachment.url or attachment.media_type == "application/pdf")


def text_of(document: Attachment) -> str:
    try:
        return (document.data or b"").decode()
    except UnicodeDecodeError:
        raise ConfigurationError(f"{document.name or 'A text document'} is not UTF-8. Convert it.") from None


def titled_text(document: Attachment) -> str:
    """A text document, for a format whose files are PDFs."""
    return f"Document {document.name or '(unnamed)'}:\n{text_of(document)}"


def base64_of(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data or b"").decode()


def url_of(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{base64_of(attachment)}"
