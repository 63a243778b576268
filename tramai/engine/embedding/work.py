"""Texts to embed, as work for `send`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tramai.core.embeddings import Embedder, Vectors
from tramai.core.errors import ConfigurationError, ProviderError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.tokens import text_tokens
from tramai.core.usage import Usage
from tramai.engine.routes.route import Route
from tramai.engine.send.fallback import send
from tramai.engine.send.limits import Limits
from tramai.engine.send.work import Attempt

ExtraBody = Mapping[str, Mapping[str, Any]] | None


async def embed(
    texts: Sequence[str], routes: Sequence[Route], limits: Limits, extra_body: ExtraBody = None
) -> list[list[float]]:
    """A vector for each text, in order, from as many requests as the routes' limits call for."""
    vectors: list[list[float]] = []
    for part in parts(texts, routes):
        sent = await send(_Texts(part, extra_body, len(vectors[0]) if vectors else None), routes, limits)
        reply = sent.reply
        limits.tally.finish_reason, limits.tally.model = "stop", reply.model
        if limits.observers.lanes:
            name, attempt = sent.route.name, sent.attempt
            response = ModelResponse("", usage=reply.usage, route=name, model=reply.model, attempt=attempt)
            limits.observers.tell("on_provider_response", response)
        sent.spending.check(cut=False)
        vectors += reply.vectors
    return vectors


def embedding_request(route: Route, texts: Sequence[str], extra_body: ExtraBody) -> ModelRequest:
    messages = [Message("user", text) for text in texts]
    return ModelRequest(route.model, messages, extra_body=(extra_body or {}).get(route.host.name))


def parts(texts: Sequence[str], routes: Sequence[Route]) -> Iterator[list[str]]:
    """Each part fits every route, as it may go on to a fallback."""
    limits = [route.host.provider._embedding_limits for route in routes]
    most_texts, most_tokens = min(each.texts for each in limits), min(each.tokens for each in limits)
    part, tokens = list[str](), 0
    for text in texts:
        try:
            size = len(text.encode())  # no token is shorter than a byte, while an estimate can be too low
        except UnicodeEncodeError as error:
            raise ConfigurationError(f"A text is not valid Unicode ({error.reason}). Mend it.") from None
        if part and (len(part) == most_texts or tokens + size > most_tokens):
            yield part
            part, tokens = [], 0
        part.append(text)
        tokens += size
    if part:
        yield part


class _Texts(NamedTuple):
    texts: Sequence[str]
    extra_body: ExtraBody
    size: int | None  # of the vectors that the call has already

    def exchange(self, route: Route) -> "_Exchange":
        return _Exchange(embedding_request(route, self.texts, self.extra_body), self.size)


class _Exchange:
    def __init__(self, request: ModelRequest, size: int | None) -> None:
        self._request, self._size = request, size
        self._usage: Usage | None = None

    def input_tokens(self) -> int:
        return sum(text_tokens(each.content) for each in self._request.messages)

    def is_slow_to_estimate(self) -> bool:
        return False

    def max_tokens(self) -> int:
        return 0

    def default_max_tokens(self) -> int:
        return 0

    def limit_output(self, tokens: int) -> None:
        """There is no output to limit."""

    def usage(self) -> Usage | None:
        return self._usage

    def output_tokens(self) -> int:
        return 0

    async def can_repeat(self) -> bool:
        return True

    async def run(self, attempt: Attempt) -> Vectors:
        request = replace(self._request, attempt=attempt.id)
        attempt.observers.tell("on_provider_request", request)
        provider: Embedder = attempt.route.host.provider
        reply = None
        try:
            reply = await provider._embed(request)
            self._usage = reply.usage
            self._check(reply.vectors)
        except ProviderError as error:
            if reply is not None:  # the vendor bills vectors that we refuse
                error._was_accepted = True
            attempt.fail(error)
            raise
        attempt.answered = True
        return reply

    def _check(self, vectors: list[list[float]]) -> None:
        texts, asked = len(self._request.messages), (self._request.extra_body or {}).get("dimensions")
        if len(vectors) != texts:
            raise ProviderError(
                f"The reply has {len(vectors)} vector(s) for {texts} text(s).", retryable=True
            )
        size = self._size or len(vectors[0])
        if not all(len(each) == size and _is_vector(each) for each in vectors):
            raise ProviderError(
                "The reply's vectors are not all finite numbers, of one size.", retryable=True
            )
        if asked is not None and size != asked:
            raise ProviderError(
                f"The server ignored dimensions={asked}: it gave {size}. Take that out of extra_body.",
                retryable=False,
            )


def _is_vector(numbers: list[float]) -> bool:
    try:
        return bool(numbers) and math.isfinite(sum(numbers))
    except (TypeError, OverflowError):
        return False
