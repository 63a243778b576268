"""A provider that records another's replies, and gives them again."""

import difflib
import json
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tramai.core.call_events import Reasoning
from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.errors import ConfigurationError, ProviderError
from tramai.core.messages import ModelRequest, ModelResponse, OutputSchema
from tramai.core.protocols.provider import Provider, SchemaMode
from tramai.engine.routes.registry import is_provider
from tramai.providers.base import HttpProvider
from tramai.providers.secrets import Secrets
from tramai.providers.vendors import PREFIXES
from tramai.testing.estimators import ESTIMATORS
from tramai.testing.first_release import is_reworded
from tramai.testing.guard import recording
from tramai.testing.recording import (
    Exchange,
    Failure,
    Recording,
    Reply,
    as_text,
    described,
    load,
    save,
)

_LIMITS = ("max_concurrency", "requests_per_minute", "tokens_per_minute")
# An embedding request is recorded as a chat request with this schema, and its vectors as the reply's text.
_VECTORS = OutputSchema("embeddings", {})
_SMALL_FILE = 1 << 18
_DIFF_LINES = 60


class ReplayProvider:
    """Answers from the recording at `path`, with no network and no key.

    With `record_from`, it sends each request to that provider instead, and keeps the reply in the file.
    """

    # The same in recording and in replay, so that a long list is split in the same places.
    _embedding_limits = EmbeddingLimits(texts=100, tokens=300_000)

    def __init__(self, path: str | os.PathLike[str], *, record_from: Provider | None = None) -> None:
        self._path = Path(path).absolute()
        self._source: Any = record_from
        self._recording = self._opened()
        self._exchanges = {_key(each.request): each for each in self._recording.exchanges}
        self._asked: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._size = self._unsaved = 0
        self.name = self._recording.provider
        self.default_model = self._recording.default_model
        self._estimator = ESTIMATORS[self._recording.estimator]
        self.endpoint = f"recording {self._path}"
        vars(self).update(
            {name: getattr(record_from, name) for name in _LIMITS if hasattr(record_from, name)}
        )

    def check(self, model: str) -> None:
        """While recording, let `record_from` check that it can serve `model`."""
        if hasattr(self._source, "check"):
            self._source.check(self._own_name(model))

    async def prepare(self, model: str) -> None:
        """While recording, let `record_from` get `model` ready."""
        if hasattr(self._source, "prepare"):
            with recording():
                await self._source.prepare(self._own_name(model))

    def schema_mode(self, model: str, has_tools: bool) -> SchemaMode | None:
        """The recorded provider's, since it shapes both the prompt and the reply."""
        case = "with_tools" if has_tools else "without_tools"
        with self._lock:
            modes = self._recording.schema_modes.setdefault(model, {})
            if self._source is not None:
                ask = getattr(self._source, "schema_mode", None)
                modes[case] = ask(self._own_name(model), has_tools) if ask else None
            return modes.get(case)

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        """The recorded reply to `request`, or while recording the reply of `record_from`."""
        if self._source is None:
            return _ending(self._recorded(request))
        with self._taking(request) as reply, recording():
            response: ModelResponse = await self._source.complete(self._for_source(request))
            reply.keep(response)
            return response

    async def stream(self, request: ModelRequest, /) -> AsyncIterator[str | Reasoning | ModelResponse]:
        """As `complete`, but yields the reply to `request` in its pieces."""
        if self._source is None:
            reply = self._recorded(request)
            for piece in reply.pieces or ():
                yield piece
            yield _ending(reply)
            return
        if not hasattr(self._source, "stream"):
            raise ConfigurationError(f"The provider {self.name} cannot stream: it has no `stream` method.")
        with self._taking(request) as reply:
            parts, reply.pieces = self._source.stream(self._for_source(request)), []
            try:
                while True:
                    with recording():  # not over a `yield`, where the reader's code runs
                        part = await anext(parts, None)
                    if part is None:
                        return
                    if isinstance(part, ModelResponse):
                        reply.keep(part)
                    elif part:
                        reply.pieces.append(part)
                    yield part
            finally:
                if hasattr(parts, "aclose"):
                    await parts.aclose()

    async def _embed(self, request: ModelRequest, /) -> Vectors:
        marked = replace(request, output_schema=_VECTORS)
        if self._source is None:
            response = _ending(self._recorded(marked))
            return Vectors(json.loads(response.content), response.usage, response.model)
        if getattr(self._source, "_embedding_limits", None) is None:
            raise ConfigurationError(f"The embeddings of the provider {self.name} cannot be recorded.")
        with self._taking(marked) as reply, recording():
            given: Vectors = await self._source._embed(self._for_source(request))
            reply.response = ModelResponse(json.dumps(given.vectors), usage=given.usage, model=given.model)
            return given

    async def aclose(self) -> None:
        """Write what is not yet in the file, and close the recorded provider."""
        try:
            with self._lock:
                if self._unsaved:
                    self._save()
        finally:
            if hasattr(self._source, "aclose"):
                await self._source.aclose()

    def _own_name(self, model: str) -> str:
        """A service may say "anthropic:claude-sonnet-5-6", and an engine with one provider passes that on."""
        return model.removeprefix(f"{self.name}:") if self.name in PREFIXES else model

    def _for_source(self, request: ModelRequest) -> ModelRequest:
        prefix, colon, _ = request.model.partition(":")
        # At Ollama, a name such as "mistral:7b" is a model with its tag.
        if colon and prefix != self.name != "ollama" and {prefix, self.name} <= set(PREFIXES):
            error = ProviderError(
                f"{request.model} cannot be recorded from {self.name}. List a model of {self.name} too."
            )
            error._suits_another_route = True
            raise error
        return replace(request, model=self._own_name(request.model))

    def _opened(self) -> Recording:
        path, source = self._path, self._source
        if source is None:
            if not path.exists():
                raise ConfigurationError(f"There is no recording at {path}. {self._how_to_record()}")
            return load(path)
        if not is_provider(source):
            raise ConfigurationError("record_from must be a provider, such as OpenAIProvider().")
        name = getattr(source, "name", type(source).__name__)
        earlier = (
            load(path)
            if path.exists()
            else Recording(name, estimator=max(ESTIMATORS), checks_descriptions=True)
        )
        if earlier.provider != name:
            raise ConfigurationError(
                f"{path} holds replies of {earlier.provider}, not of {name}. Name another file, or delete it."
            )
        return replace(earlier, default_model=getattr(source, "default_model", "default"))

    def _how_to_record(self) -> str:
        return f"To record, run the test once with ReplayProvider({str(self._path)!r}, record_from=provider)."

    def _recorded(self, request: ModelRequest) -> Reply:
        wanted = described(request)
        key = _key(wanted)
        if key not in self._exchanges and not self._recording.checks_descriptions:
            key = next((k for k, each in self._exchanges.items() if is_reworded(each.request, wanted)), key)
        if key not in self._exchanges:
            raise AssertionError(
                f"This request has no recording. {self._how_to_record()}\n{self._difference(wanted)}"
            )
        replies = self._exchanges[key].replies
        with self._lock:
            self._asked[key] += 1
            count = self._asked[key]
        if count > len(replies):
            raise AssertionError(
                f"This request was recorded {len(replies)} time(s), and has now been sent {count} times. "
                f"{self._how_to_record()}\n{as_text(wanted)[:2000]}"
            )
        return replies[count - 1]

    def _difference(self, wanted: dict[str, Any]) -> str:
        lines = as_text(wanted).splitlines()
        words = set(as_text(wanted).split())
        recorded = (as_text(each.request) for each in self._recording.exchanges)
        nearest = min(recorded, key=lambda text: len(words.symmetric_difference(text.split())), default="")
        diff = difflib.unified_diff(nearest.splitlines(), lines, "nearest recorded", "sent", lineterm="")
        return "\n".join(islice(diff, _DIFF_LINES))

    @contextmanager
    def _taking(self, request: ModelRequest) -> Iterator[Reply]:
        """A reply to fill in. It takes its place now, so that equal requests replay in order."""
        wanted, reply = described(request), Reply()
        key = _key(wanted)
        with self._lock:
            if key not in self._exchanges:
                self._exchanges[key] = Exchange(wanted, [])
                self._recording.exchanges.append(self._exchanges[key])
            exchange = self._exchanges[key]
            earlier = exchange.replies
            if not self._asked[key]:
                exchange.replies = []
            self._asked[key] += 1
            exchange.replies.append(reply)
        try:
            yield reply
        except ProviderError as error:
            reply.error = Failure.of(error)
            raise
        except Exception:  # a mistake in the program, and no reply of the provider's
            with self._lock:
                self._asked[key] -= 1
                exchange.replies = [each for each in exchange.replies if each is not reply] or earlier
            raise
        finally:
            with self._lock:
                self._unsaved += 1
                # Writing a large file after every reply would take quadratic time.
                if self._size < _SMALL_FILE or self._unsaved * 8 >= self._asked.total():
                    self._save()

    def _save(self) -> None:
        secrets = self._source._address.secrets if isinstance(self._source, HttpProvider) else Secrets(())
        self._size, self._unsaved = save(self._path, self._recording, secrets), 0


def _key(request: dict[str, Any]) -> str:
    return json.dumps(request, sort_keys=True)


def _ending(reply: Reply) -> ModelResponse:
    if reply.error is not None:
        raise reply.error.as_error()
    if reply.response is None:
        raise ProviderError("The recorded request timed out or was given up at this point.", retryable=True)
    return reply.response
