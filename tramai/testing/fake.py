"""A provider that gives scripted replies."""

import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from pydantic_core import to_json

from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.threads import resolved
from tramai.core.tokens import message_tokens, request_tokens
from tramai.core.usage import Usage
from tramai.providers.think import strip_think


class FakeProvider:
    """Answers from a list of replies, or from a function of the request. `requests` keeps what was asked.

    A reply is text, a value (sent as JSON), a `ModelResponse`, or an exception to raise.
    """

    name = "fake"

    def __init__(self, replies: Iterable[Any] | Callable[[ModelRequest], Any] = ()) -> None:
        if isinstance(replies, str | dict):
            raise ConfigurationError(
                "FakeProvider takes a list of replies or a function. Put the reply in a list."
            )
        self._function = replies if callable(replies) else None
        self._replies = deque(() if callable(replies) else replies)
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        return _response(request, await self._next(request))

    async def stream(self, request: ModelRequest, /) -> AsyncIterator[str | ModelResponse]:
        response = _response(request, await self._next(request))
        for word in re.findall(r"\S+\s*|\s+", response.content):
            yield word
        yield response

    async def _next(self, request: ModelRequest) -> Any:
        self.requests.append(request)
        if self._function is not None:
            return await resolved(self._function(request))
        try:
            return self._replies.popleft()
        except IndexError:
            raise AssertionError(
                f"FakeProvider has no reply left for request {len(self.requests)}."
            ) from None


def _response(request: ModelRequest, reply: Any) -> ModelResponse:
    if isinstance(reply, BaseException) or (isinstance(reply, type) and issubclass(reply, BaseException)):
        raise reply
    if isinstance(reply, ModelResponse):
        return reply
    text = strip_think(reply) if isinstance(reply, str) else to_json(reply).decode()
    usage = Usage(request_tokens(request), message_tokens([Message("assistant", text)]))
    return ModelResponse(text, usage=usage)
