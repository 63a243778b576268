"""Token counts for text that no server has counted yet."""

from collections.abc import Iterable

from pydantic_core import to_json

from tramai.core.messages import Attachment, Message, ModelRequest

# Stands in for `max_tokens` where a limit needs a number and the caller gave none.
DEFAULT_OUTPUT_TOKENS = 4096

_PER_MESSAGE = 4
_BYTES_PER_TOKEN = 4
_PER_PAGE = 1600  # about the most that vendors charge for one image or one page of a PDF
_BYTES_PER_PDF_PAGE = 50_000


def text_tokens(text: str) -> int:
    """Four ASCII characters to a token, and a token for each other character."""
    plain = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def message_tokens(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += _PER_MESSAGE + text_tokens(message.content)
        for call in message.tool_calls:
            total += text_tokens(call.name) + text_tokens(call.arguments)
        for attachment in message.attachments:
            total += _attachment_tokens(attachment)
    return total


def request_tokens(request: ModelRequest) -> int:
    total = message_tokens(request.messages)
    if request.tools:
        total += len(to_json(request.tools)) // _BYTES_PER_TOKEN
    if request.output_schema is not None and request.output_schema.native:
        total += len(to_json(request.output_schema.schema)) // _BYTES_PER_TOKEN
    return total


def _attachment_tokens(attachment: Attachment) -> int:
    if attachment.data is None or (attachment.media_type or "").startswith("image/"):
        return _PER_PAGE
    if attachment.media_type == "application/pdf":
        return _PER_PAGE * (1 + len(attachment.data) // _BYTES_PER_PDF_PAGE)
    return len(attachment.data) // _BYTES_PER_TOKEN
