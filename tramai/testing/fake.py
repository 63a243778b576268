"""A provider that gives scripted replies."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from tramai.concurrency.threads import resolved
from tramai.core.call_events import Reasoning
from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ModelRequest, ModelResponse, ToolCall
from tramai.core.tokens import message_tokens, request_tokens, text_tokens
from tramai.core.usage import Usage
from tramai.providers.think import strip_think
from tramai.testing.script import Delayed, Streamed, is_exception


class FakeProvider:
    """Answers from a list of replies, or from a function of the request. `requests` keeps what was asked.

    A reply is text, a value (sent as JSON), a `ModelResponse`, an exception to raise, or what `tool_call`,
    `streamed` or `delayed` gives.

    In an embedding request each text is one message. A reply is a list with a vector for each, or one
    vector, and then each further text takes a reply of its own.
    """

    name = "fake"
    _embedding_limits = EmbeddingLimits(texts=2048, tokens=300_000)

    def __init__(self, replies: Iterable[Any] | Callable[[ModelRequest], Any] = ()) -> None:
        if isinstance(replies, str | dict) or not (callable(replies) or isinstance(replies, Iterable)):
            raise ConfigurationError(
                "FakeProvider takes a list of replies or a function. Put the reply in a list."
            )
        self._function = replies if callable(replies) else None
        self._replies = deque(() if callable(replies) else replies)
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        """Note `request`, and give the next reply. Raises an `AssertionError` if none is left."""
        reply = await _arrived(await self._next(request))
        if isinstance(reply, Streamed):
            return _joined(request, [await _arrived(piece) for piece in reply.pieces])
        return _response(request, reply)

    async def stream(self, request: ModelRequest, /) -> AsyncIterator[str | Reasoning | ModelResponse]:
        """As `complete`, but yields the reply to `request` word by word, or in the pieces of `streamed`."""
        reply = await _arrived(await self._next(request))
        if isinstance(reply, Streamed):
            given = []
            for piece in reply.pieces:
                given.append(part := await _arrived(piece))
                if isinstance(part, str) or (isinstance(part, Reasoning) and request.show_reasoning):
                    yield part
            yield _joined(request, given)
            return
        response = _response(request, reply)
        for word in re.findall(r"\S+\s*|\s+", response.content):
            yield word
        yield response

    async def _embed(self, request: ModelRequest, /) -> Vectors:
        vectors = _vectors(await _arrived(await self._next(request)))
        if self._function is not None and len(vectors) == 1 < len(request.messages):
            vectors = []  # the function embeds one text, and may have read any of the messages
        if len(vectors) <= 1:
            for message in request.messages[len(vectors) :]:
                vectors += _vectors(await _arrived(await self.__reply(replace(request, messages=[message]))))
        return Vectors(vectors, Usage(sum(text_tokens(each.content) for each in request.messages), 0))

    async def _next(self, request: ModelRequest) -> Any:
        self.requests.append(request)
        return await self.__reply(request)

    async def __reply(self, request: ModelRequest) -> Any:
        if self._function is not None:
            return await resolved(self._function(request))
        try:
            return self._replies.popleft()
        except IndexError:
            raise AssertionError(
                f"FakeProvider has no reply left for request {len(self.requests)}."
            ) from None


async def _arrived(reply: Any) -> Any:
    while isinstance(reply, Delayed):
        await asyncio.sleep(reply.seconds)
        reply = reply.reply
    if is_exception(reply):
        raise reply
    return reply


def _vectors(reply: Any) -> list[list[float]]:
    if isinstance(reply, str | dict) or not isinstance(reply, Iterable):
        raise AssertionError(f"An embedding request needs a vector or a list of them, not {reply!r}.")
    items = list(reply)
    return [list(each) for each in items] if items and isinstance(items[0], Iterable) else [items]


def _response(request: ModelRequest, reply: Any) -> ModelResponse:
    if isinstance(reply, ModelResponse):
        return reply
    calls = reply if isinstance(reply, list | tuple) else [reply]
    if calls and all(isinstance(each, ToolCall) for each in calls):
        return _joined(request, calls)
    return _counted(request, strip_think(reply) if isinstance(reply, str) else to_json(reply).decode())


def _joined(request: ModelRequest, pieces: Sequence[Any]) -> ModelResponse:
    # A model sees the tool "files.read" as "files_read".
    calls = [replace(each, name=each.name.replace(".", "_")) for each in pieces if isinstance(each, ToolCall)]
    return _counted(request, "".join(each for each in pieces if isinstance(each, str)), *calls)


def _counted(request: ModelRequest, text: str, *calls: ToolCall) -> ModelResponse:
    usage = Usage(request_tokens(request), message_tokens([Message("assistant", text, tool_calls=calls)]))
    return ModelResponse(text, calls, finish_reason="tool_calls" if calls else "stop", usage=usage)
