"""The provider that needs no key and no server of its own."""

import re
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace

from tramai.concurrency.forks import PerProcess
from tramai.concurrency.threads import in_thread
from tramai.core.call_events import Reasoning
from tramai.core.errors import ConfigurationError, ContextWindowError, ProviderError
from tramai.core.extras import require
from tramai.core.messages import CONTEXT_FULL, ModelRequest, ModelResponse
from tramai.core.protocols.provider import SchemaMode
from tramai.core.tokens import DEFAULT_OUTPUT_TOKENS
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import LLAMA_SERVER
from tramai.providers.local import files
from tramai.providers.local.server import Server
from tramai.providers.request_guard import guard_request
from tramai.providers.wire.reasoning import can_reason

_MODULES = ("xllamacpp", "gguf", "huggingface_hub", "numpy", "filelock", "platformdirs", "tqdm")
# A small model that repeats itself would otherwise go on until its context is full.
_DEFAULT_MAX_TOKENS = 1024
_THINKS = re.compile(r"qwen3|qwq|smollm3|gpt-oss|-r1|thinking|reasoning", re.IGNORECASE)  # unless told not to
_MOST_CHARACTERS_A_TOKEN = 64  # on average; text has about four
# These answer worse when they are shown the schema, and copy words from it.
_TINY = re.compile(r"SmolLM2-(135|360)M", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Loaded:
    server: Server
    wire: HttpProvider


@dataclass(slots=True)
class _Process:
    """What one process has loaded. A forked child cannot rely on its parent's servers or lock."""

    models: dict[str, _Loaded] = field(default_factory=dict)
    loading: threading.Lock = field(default_factory=threading.Lock)

    def running(self, model: str) -> _Loaded | None:
        loaded = self.models.get(model)
        return loaded if loaded and loaded.server.alive else None


class LocalProvider:
    """Runs models with llama.cpp, in a child process that it starts and stops.

    A model's name is the path of a GGUF file or a Hugging Face name. `context_size` is the most tokens
    that a prompt and its reply may have together.
    """

    name = "local"
    endpoint = "local"
    default_model = "HuggingFaceTB/SmolLM2-360M-Instruct"
    max_concurrency = 1

    def __init__(self, *, context_size: int = 8192) -> None:
        if not isinstance(context_size, int) or not 256 <= context_size <= 2**24:
            raise ConfigurationError(
                f"context_size must be from 256 to {2**24} tokens, not {context_size!r}."
            )
        self._context_size = context_size
        self._process = PerProcess(_Process)

    def __repr__(self) -> str:
        return f"LocalProvider(context_size={self._context_size})"

    def check(self, model: str) -> None:
        """Raise `ConfigurationError` if the extra `local` is missing, or if `model` can name no model."""
        require("local", "A local model", *_MODULES)
        files.check_name(model)

    def schema_mode(self, model: str, has_tools: bool) -> SchemaMode | None:
        """How the server enforces a schema for `model`, if it can in a request that `has_tools`."""
        # A grammar for the answer would leave the model no way to call a tool.
        return None if has_tools else SchemaMode("grammar", in_prompt=not _TINY.search(model))

    async def prepare(self, model: str) -> None:
        """Download, convert and load `model`, as far as that is still to do."""
        await self._wire(model)

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        """Send `request` once, and give the whole reply. Retries and timeouts are the engine's.

        Raises:
            ProviderError: The request failed, or its reply cannot be read.
            ConfigurationError: The provider is not set up for it.
        """
        with _explaining_overflow():
            self._check_length(request)
            wire = await self._wire(request.model)
            return self._explained(await wire.complete(_bounded(request)))

    async def stream(self, request: ModelRequest, /) -> AsyncGenerator[str | Reasoning | ModelResponse]:
        """Send `request` once; yield its text in pieces, then the reply. It raises as `complete` does."""
        with _explaining_overflow():
            self._check_length(request)
            wire = await self._wire(request.model)
            async with aclosing(wire.stream(_bounded(request))) as pieces:
                async for piece in pieces:
                    yield self._explained(piece) if isinstance(piece, ModelResponse) else piece

    async def aclose(self) -> None:
        """Unload the models. A later request loads its model again."""
        models = self._here().models
        for model in list(models):
            if loaded := models.pop(model, None):
                await loaded.wire.aclose()
                loaded.server.stop()

    def _check_length(self, request: ModelRequest) -> None:
        """llama.cpp would spend seconds on a huge prompt before refusing it, while other calls wait."""
        length = sum(len(message.content) for message in request.messages)
        if length > self._context_size * _MOST_CHARACTERS_A_TOKEN:
            raise ContextWindowError(
                f"A prompt of {length:,} characters exceeds the context size ({self._context_size} tokens).",
                status=400,
            )

    def _explained(self, response: ModelResponse) -> ModelResponse:
        """llama.cpp says "length" also when it is the context that is full."""
        used = response.usage.total_tokens if response.usage else 0
        if response.finish_reason == "length" and used >= self._context_size - 1:
            return replace(response, finish_detail=CONTEXT_FULL)
        return response

    def _here(self) -> _Process:
        return self._process.get()

    async def _wire(self, model: str) -> HttpProvider:
        guard_request(None)
        return (self._here().running(model) or await in_thread(self._load, model)).wire

    def _load(self, model: str) -> _Loaded:
        self.check(model)
        here = self._here()
        with here.loading:
            if (loaded := here.running(model)) is None:
                server = Server(files.model_file(model), self._context_size)
                wire = HttpProvider(LLAMA_SERVER, api_key=server.key, base_url=server.url)
                loaded = here.models[model] = _Loaded(server, wire)
            return loaded


def _bounded(request: ModelRequest) -> ModelRequest:
    return replace(request, max_tokens=request.max_tokens or _default_max_tokens(request))


def _default_max_tokens(request: ModelRequest) -> int:
    asked = request.reasoning is not None and can_reason(request.model)
    thinks = request.reasoning != "none" and (asked or _THINKS.search(request.model))
    return DEFAULT_OUTPUT_TOKENS if thinks else _DEFAULT_MAX_TOKENS


@contextmanager
def _explaining_overflow() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        if "context size" in str(error):
            error.args = (f"{error} Shorten the prompt, or raise LocalProvider(context_size=...).",)
        raise
