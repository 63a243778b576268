"""Token counts for text that no server has counted yet."""

import functools
import io
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pydantic_core import to_json

from tramai.core import logs
from tramai.core.messages import Attachment, Message, ModelRequest

# Stands in for `max_tokens` where a limit needs a number and the caller gave none.
DEFAULT_OUTPUT_TOKENS = 4096

_PER_MESSAGE = 4
_BYTES_PER_TOKEN = 4
_PER_PAGE = 1600  # what Claude bills for a page of a PDF, even an empty one; also an image of unknown size
_BYTES_PER_PDF_PAGE = 50_000  # for a PDF that cannot be read
_PIXELS_PER_TOKEN = 750  # Claude's rate. OpenAI's is a little lower.
_LEAST_IMAGE, _LARGEST_IMAGE = 85, 16_000
_MOST_PDFS = 256
_PAGES: dict[tuple[int, int], int] = {}
_DIGITS = b"0123456789"
_NUMBER_SHAPES = bytes(48 if byte in _DIGITS else 32 for byte in range(256))  # "0" for a digit, else a space
# In UTF-8 these lead the letters of alphabets: Latin with accents, Greek, Cyrillic, Hebrew, Arabic and Indic.
_ALPHABETS = bytes(range(0xC2, 0xE2))


def text_tokens(text: str) -> int:
    """Four characters of English to a token, and more for digits and for other scripts.

    A digit counts 0.4, and each number one more for the sign beside it. A letter of another alphabet counts
    0.4, and any other character, as of Chinese, counts 1. Each leans high, since limits rest on this.
    """
    data = text.encode(errors="surrogatepass")
    plain = len(text) if len(data) == len(text) else len(text.encode("ascii", "ignore"))
    letters = 0 if plain == len(text) else len(data) - len(data.translate(None, _ALPHABETS))
    shapes = data.translate(_NUMBER_SHAPES)
    digits, numbers = shapes.count(b"0"), shapes.count(b"0 ")
    twentieths = 5 * (plain - digits) + 8 * (digits + letters) + 20 * numbers
    return (twentieths + 19) // 20 + len(text) - plain - letters


class Estimator(NamedTuple):
    text: Callable[[str], int]
    attachment: Callable[[Attachment], int]


def message_tokens(messages: Iterable[Message], estimator: Estimator | None = None) -> int:
    of_text, of_attachment = estimator or ESTIMATOR
    total = 0
    for message in messages:
        total += _PER_MESSAGE + of_text(message.content)
        for call in message.tool_calls:
            total += of_text(call.name) + of_text(call.arguments)
        for attachment in message.attachments:
            total += of_attachment(attachment)
    return total


def request_tokens(request: ModelRequest, estimator: Estimator | None = None) -> int:
    total = message_tokens(request.messages, estimator)
    if request.tools:
        total += len(to_json(request.tools)) // _BYTES_PER_TOKEN
    if request.output_schema is not None and request.output_schema.native:
        total += len(to_json(request.output_schema.schema)) // _BYTES_PER_TOKEN
    return total


def _attachment_tokens(attachment: Attachment) -> int:
    if attachment.data is None:
        return _PER_PAGE
    if (attachment.media_type or "").startswith("image/"):
        return _image_tokens(attachment.data)
    if attachment.media_type == "application/pdf":
        return _PER_PAGE * _pages(attachment.data)
    return text_tokens(attachment.data.decode(errors="replace"))


# A change to its figures changes recorded requests: see testing/estimators.py.
ESTIMATOR = Estimator(text_tokens, _attachment_tokens)


def _text_by_length(text: str) -> int:
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def _attachment_by_length(attachment: Attachment) -> int:
    if attachment.data is None or (attachment.media_type or "").startswith("image/"):
        return _PER_PAGE
    if attachment.media_type == "application/pdf":
        return _PER_PAGE * (1 + len(attachment.data) // _BYTES_PER_PDF_PAGE)
    return len(attachment.data) // _BYTES_PER_TOKEN


# Rougher, and its figures never change: a memory's window and older recordings depend on them.
BY_LENGTH = Estimator(_text_by_length, _attachment_by_length)


def has_pdf(messages: Iterable[Message]) -> bool:
    """Whether their estimate has pages to count, which can take seconds."""
    for message in messages:
        for attachment in message.attachments:
            if attachment.data is not None and attachment.media_type == "application/pdf":
                return True
    return False


def _image_tokens(data: bytes) -> int:
    import imagesize

    try:
        width, height = imagesize.get(io.BytesIO(data))
    except Exception:  # Its errors for a damaged file are of many kinds. The vendor will judge the file.
        return _PER_PAGE
    if width <= 0 or height <= 0:
        return _PER_PAGE
    return min(max(int(width * height) // _PIXELS_PER_TOKEN, _LEAST_IMAGE), _LARGEST_IMAGE)


def _pages(data: bytes) -> int:
    """Each round and retry asks again, so counts are kept, by a digest that does not keep the file alive."""
    key = len(data), hash(data)
    if (pages := _PAGES.get(key)) is None:
        if len(_PAGES) >= _MOST_PDFS:
            _PAGES.clear()
        pages = _PAGES[key] = _count_pages(data) or 1 + len(data) // _BYTES_PER_PDF_PAGE
    return pages


def _count_pages(data: bytes) -> int:
    try:
        return len(_pypdf().PdfReader(io.BytesIO(data)).pages)
    except Exception:  # damaged, or locked with a password
        return 0


@functools.cache
def _pypdf() -> Any:
    import pypdf  # slow to import

    logs.silence("pypdf")  # It warns of each flaw that it reads past.
    return pypdf
