"""The public providers for servers reached over HTTP."""

from collections.abc import Mapping
from typing import Literal

from tramai.core.errors import ConfigurationError
from tramai.core.protocols.provider import MAX_CONCURRENCY
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import ANTHROPIC, OLLAMA, OPENAI, Vendor


class OpenAIProvider(HttpProvider):
    """OpenAI, or any server that speaks its formats. A known vendor's URL brings its key and its habits.

    Args:
        api_key: By default the vendor's variable. With `False`, only calls that bring a key are served.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api: "responses" or "chat". By default Responses at OpenAI itself, and Chat Completions elsewhere.
        client: An `httpx.AsyncClient` or an async client of the `openai` package. It stays yours to close.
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
    """Anthropic, or any server of its Messages format. The API rejects `temperature`, so none is sent.

    Args:
        api_key: By default `ANTHROPIC_API_KEY`. With `False`, only calls that bring a key are served.
        base_url: By default `ANTHROPIC_BASE_URL`, or else Anthropic's own.
        client: An `httpx.AsyncClient`, or an async client of the `anthropic` package, those for Bedrock and
            Vertex too. It stays yours to close.
        headers: Sent with every request, in place of ours of the same name.
        max_concurrency: The most requests in flight on one event loop.
        requests_per_minute: A limit over all its models, which calls wait for.
        tokens_per_minute: Likewise, for input and output tokens together.

    Raises:
        ConfigurationError: The URL, the client or a limit is not valid. `create` reports a missing key.
    """

    _home = ANTHROPIC


class OllamaProvider(_OneApiProvider):
    """An Ollama server.

    Args:
        api_key: Only for a server that asks for one.
        base_url: By default `OLLAMA_HOST`, or else this machine.
        client: An `httpx.AsyncClient` or an async client of the `openai` package. It stays yours to close.
        headers: Sent with every request, in place of ours of the same name.
        max_concurrency: The most requests in flight on one event loop.
        requests_per_minute: A limit over all its models, which calls wait for.
        tokens_per_minute: Likewise, for input and output tokens together.

    Raises:
        ConfigurationError: The URL, the client or a limit is not valid. `create` reports a missing key.
    """

    _home = OLLAMA
