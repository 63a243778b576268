"""Gemini's format for embeddings."""

from typing import Any

from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.messages import ModelRequest
from tramai.core.usage import Usage
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json, as_list, count
from tramai.providers.wire.embeddings import EmbeddingFormat
from tramai.providers.wire.gemini.names import model_path


def _write(request: ModelRequest, vendor: Vendor) -> Json:
    """Options such as `outputDimensionality` belong to each text, so `extra_body` goes there."""
    model, options = f"models/{request.model.removeprefix('models/')}", request.extra_body or {}
    return {
        "requests": [
            {"model": model, "content": {"parts": [{"text": each.content}]}, **options}
            for each in request.messages
        ]
    }


def _read(payload: Any) -> Vectors:
    tokens = count(payload.get("usageMetadata"), "promptTokenCount")
    vectors = [as_list(each["values"]) for each in as_list(payload["embeddings"])]
    return Vectors(vectors, Usage(tokens) if tokens else None, None)


GEMINI_EMBEDDINGS = EmbeddingFormat(
    name="Gemini",
    path=lambda request, stream: f"{model_path(request.model)}:batchEmbedContents",
    write=_write,
    read=_read,
    writes_extra_body=True,
    limits=EmbeddingLimits(texts=100, tokens=300_000),
)
