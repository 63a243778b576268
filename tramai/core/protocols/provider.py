"""What the engine asks of a provider."""

from dataclasses import dataclass
from typing import Literal, Protocol

from tramai.core.messages import ModelRequest, ModelResponse
from tramai.core.usage import Usage

MAX_CONCURRENCY = 1000  # unless a provider has its own


class Provider(Protocol):
    """A model server. `complete` is all that a provider must have.

    The engine also uses these where it finds them:

    - `async stream(request)`: yields text pieces, then the whole response. "" is any other sign of life. If
      `request.show_reasoning` is set, it may yield `Reasoning` too.
    - `name`: the vendor, for route names, prices and traces.
    - `endpoint`: where requests go, with no secret in it. It is part of cache keys.
    - `default_model`: the model for a service that names none. `None` means that one must be named.
    - `max_concurrency`: the most requests in flight on one event loop. The engine enforces it.
    - `requests_per_minute`, `tokens_per_minute`: limits over all its models. The engine enforces them.
    - `check(model)`: raises `ConfigurationError` for what is known to be wrong before any request.
    - `async prepare(model)`: slow, one-time set-up, which counts toward `deadline` but not `timeout`.
    - `schema_mode(model, has_tools)`: a `SchemaMode`, or `None` to have the prompt state the schema.
    - `async aclose()`: frees what the provider opened. A later request opens it again.
    """

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        """Send one request, with no retry of its own, and give the whole reply.

        Raises:
            ProviderError: The request failed. The engine retries it, or falls back, as the error says. Any
                other exception reaches the caller as it is.
        """
        ...


@dataclass(frozen=True, slots=True)
class SchemaMode:
    """How a server enforces a schema.

    Args:
        dialect: Whose limits the schema is made to fit. "grammar" is a server that masks tokens.
        in_prompt: Whether the prompt states the schema too, for a server that may not show it to the model.
    """

    dialect: Literal["openai", "anthropic", "gemini", "grammar"]
    in_prompt: bool = False


class CountedPiece(str):
    """A piece of a stream, with the usage that the server has reported by then.

    A stream that is cut short never gives its response, and this is how it is still charged that count.
    """

    usage: Usage
