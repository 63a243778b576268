"""Embeddings: the annotation that asks for one, and what the engine asks of a provider that makes them."""

from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias

from tramai.core.messages import ModelRequest
from tramai.core.usage import Usage

_EMBEDDING = "tramai.Embedding"

Embedding: TypeAlias = Annotated[list[float], _EMBEDDING]
"""A text's vector. A method that returns one, or a list of them, calls an embedding model:

    @operation(model="local")
    def embed(self, text: str) -> Embedding: ...
"""


def is_embedding(annotation: Any) -> bool:
    return any(mark is _EMBEDDING for mark in getattr(annotation, "__metadata__", ()))


class EmbeddingLimits(NamedTuple):
    """The most that one request may hold."""

    texts: int
    tokens: int


class Vectors(NamedTuple):
    """One reply: a vector for each text, in the order of the texts."""

    vectors: list[list[float]]
    usage: Usage | None = None
    model: str | None = None


class Embedder(Protocol):
    """A provider that can embed. This is private for now, so only tramai's own providers are one."""

    @property
    def _embedding_limits(self) -> EmbeddingLimits | None:
        """`None` if its vendor has no embeddings."""

    async def _embed(self, request: ModelRequest, /) -> Vectors:
        """Each text is one user message. One that is too long is a `ContextWindowError`."""
