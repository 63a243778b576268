"""What a wire format for embeddings is, and OpenAI's."""

import base64
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.errors import ContextWindowError, ProviderError
from tramai.core.messages import ModelRequest
from tramai.providers.catalog import AZURE, OPENAI, Vendor
from tramai.providers.failures import from_payload, unreadable
from tramai.providers.http.transport import too_large
from tramai.providers.wire.common import Json, as_list, openai_usage

MAX_VECTORS_BODY = 192 << 20  # 2,048 vectors of 4,096 numbers, written as decimals

_TOO_LONG = re.compile(
    r"too large to process|larger than the max context|maximum (context|input) length|exceeds? the .*context"
)
_QUOTED = 300  # bytes of a reply that an error shows


class EmbeddingFormat(NamedTuple):
    """Where a request goes, what it holds, and how its reply is read. Each text is one of its messages."""

    name: str
    path: Callable[[ModelRequest, bool], str]
    write: Callable[[ModelRequest, Vendor], Json]
    read: Callable[[Any], Vectors]  # may index freely: what a wrong shape raises is translated
    limits: EmbeddingLimits
    writes_extra_body: bool = False  # else its fields are added at the top of the body
    headers: Mapping[str, str] = {}
    stream_fields: Mapping[str, Any] = {}


def read_vectors(wire: EmbeddingFormat, body: bytes) -> Vectors:
    if len(body) > MAX_VECTORS_BODY:
        raise too_large("The reply", MAX_VECTORS_BODY)
    try:
        payload = from_json(body)
        if payload.get("error"):
            raise from_payload(payload)
        return wire.read(payload)
    except (LookupError, TypeError, AttributeError, ValueError, struct.error):
        # Cut at a space, so that no part of an echoed key is left where the whole could not be recognised.
        start = body if len(body) <= _QUOTED else body[:_QUOTED].rpartition(b" ")[0]
        raise unreadable(f"The reply is not in the {wire.name} format", start.strip()) from None


def as_too_long(error: ProviderError) -> ProviderError:
    """llama.cpp reports a text that is too long as a 500, though no retry can help."""
    if not _TOO_LONG.search(str(error)):
        return error
    return ContextWindowError(str(error), status=error.status, retryable=False)


def _write(request: ModelRequest, vendor: Vendor) -> Json:
    body: Json = {"model": request.model, "input": [each.content for each in request.messages]}
    if vendor in (OPENAI, AZURE):  # a quarter of the size, but not every other server knows it
        body["encoding_format"] = "base64"
    return body


def _read(payload: Any) -> Vectors:
    items = as_list(payload["data"])
    # Gemini leaves out an index of 0.
    by_index = {item.get("index") or 0: item["embedding"] for item in items}
    if all(item.get("index") is None for item in items):
        by_index = {index: item["embedding"] for index, item in enumerate(items)}
    model = payload.get("model")
    return Vectors(
        [_numbers(by_index[index]) for index in range(len(items))],
        openai_usage(payload.get("usage"), "prompt_tokens", "completion_tokens"),
        model if isinstance(model, str) else None,
    )


def _numbers(vector: Any) -> list[float]:
    if not isinstance(vector, str):
        return as_list(vector)
    data = base64.b64decode(vector, validate=True)
    return list(struct.unpack(f"<{len(data) // 4}f", data))


OPENAI_EMBEDDINGS = EmbeddingFormat(
    name="Embeddings",
    path=lambda request, stream: "/embeddings",
    write=_write,
    read=_read,
    limits=EmbeddingLimits(texts=2048, tokens=300_000),
)
