"""The public providers for servers reached over HTTP."""

from collections.abc import Mapping
from typing import Literal

from tramai.core.errors import ConfigurationError
from tramai.core.protocols.provider import MAX_CONCURRENCY
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import ANTHROPIC, OLLAMA, OPENAI, Vendor


class OpenAIProvider(HttpProvider):
    """OpenAI, or any server that speaks its formats.

    `api` is Responses at OpenAI itself and Chat Completions elsewhere, unless it is given. `client` is an
    `httpx.AsyncClient` or an async client of the `openai` package, and stays yours to close. `headers` go
    with every request, and replace ours of the same name. With `api_key=False` it has no key of its own,
    and serves only calls that bring one in `api_keys`.
    """

    def __init__(
        self,
        *,
        api_key: str | Literal[False] | None = None,
        base_url: str | None = None,
        api: Literal["responses", "chat"] | None = None,
        client: object = None,
        headers: Mapping[str, str] | None = None,
        max_concurrency: int = MAX_CONCURRENCY,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
    ) -> None:
        if api not in (None, "responses", "chat"):
            raise ConfigurationError(f'api must be "responses" or "chat", not {api!r}.')
        super().__init__(
            OPENAI,
            api_key=api_key,
            base_url=base_url,
            api=api,
            client=client,
            headers=headers,
            max_concurrency=max_concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )


class _OneApiProvider(HttpProvider):
    """For a vendor with no choice of `api`."""

    _home: Vendor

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
        super().__init__(
            self._home,
            api_key=api_key,
            base_url=base_url,
            client=client,
            headers=headers,
            max_concurrency=max_concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )


class AnthropicProvider(_OneApiProvider):
    """Anthropic, or any server that speaks its Messages format.

    `client` is an `httpx.AsyncClient` or an async client of the `anthropic` package (Bedrock and Vertex
    too), and stays yours to close. `headers` go with every request, and replace ours of the same name.
    `temperature` is not sent, because the API rejects it.
    """

    _home = ANTHROPIC


class OllamaProvider(_OneApiProvider):
    """An Ollama server: at `base_url`, else at `OLLAMA_HOST`, else on this machine."""

    _home = OLLAMA
