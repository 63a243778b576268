"""Gemini in its own format."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from tramai.core.messages import ModelRequest
from tramai.core.protocols.provider import MAX_CONCURRENCY, SchemaMode
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import Vendor
from tramai.providers.wire import gemini
from tramai.providers.wire.common import Format
from tramai.providers.wire.embeddings import EmbeddingFormat
from tramai.providers.wire.gemini.embeddings import GEMINI_EMBEDDINGS

_GOOGLE = Vendor(
    name="google",
    url="https://generativelanguage.googleapis.com/v1beta",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    path="/v1beta",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    key_is_bearer=False,
    key_headers=("x-goog-api-key",),
    api="gemini",
    schema=SchemaMode("gemini"),
    schema_with_tools=True,
    models_without_schema="(models/)?gemma",
)
# A key from the environment goes to the Gemini API alone, or to a server that the environment names.
_ELSEWHERE = replace(_GOOGLE, key_variables=(), needs_key=False)
_OWN_URL = re.compile(r"https://generativelanguage\.googleapis\.com(/|$)")
_BEFORE_GEMINI_3 = re.compile(r"(models/)?gemini-[12]")


class GoogleProvider(HttpProvider):
    """Gemini through its own `generateContent`, at the Gemini API or at Vertex. The prefix is `google`.

    Args:
        api_key: By default `GEMINI_API_KEY` or `GOOGLE_API_KEY`. With `False`, only calls that bring a key
            are served.
        base_url: What stands before `/models/`. A bare host gets `/v1beta`.
        client: An `httpx.AsyncClient`, which stays yours to close. For Vertex, its `auth` signs in.
        headers: Sent with every request, in place of ours of the same name.
        max_concurrency: The most requests in flight on one event loop.
        requests_per_minute: A limit over all its models, which calls wait for.
        tokens_per_minute: Likewise, for input and output tokens together.

    Raises:
        ConfigurationError: The URL, the client or a limit is not valid. `create` reports a missing key.
    """

    def __init__(
        self,
        *,
        api_key: str | Literal[False] | None = None,
        base_url: str | None = None,
        client: object = None,
        headers: Mapping[str, str] | None = None,
        max_concurrency: int = MAX_CONCURRENCY,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
    ) -> None:
        url = base_url or str(getattr(client, "base_url", ""))
        super().__init__(
            _GOOGLE if not url or _OWN_URL.match(str(url)) else _ELSEWHERE,
            api_key=api_key,
            base_url=base_url,
            client=client,
            headers=headers,
            max_concurrency=max_concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )

    def schema_mode(self, model: str, has_tools: bool) -> SchemaMode | None:
        """How the server enforces a schema for this model. Before Gemini 3 it cannot, beside tools."""
        return None if has_tools and _BEFORE_GEMINI_3.match(model) else super().schema_mode(model, has_tools)

    def _format(self, request: ModelRequest) -> Format:
        return gemini.FORMAT

    def _embedding_format(self) -> EmbeddingFormat:
        return GEMINI_EMBEDDINGS
