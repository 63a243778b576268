"""Runs the user's interceptors: requests in order, responses in reverse."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from tramai.concurrency.bounded_threads import LONG_TEXT, off_the_loop
from tramai.concurrency.threads import resolved
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ModelResponse
from tramai.core.plugins import CallContext

Reply = AsyncGenerator[str | ModelResponse]

_HOOKS = ("intercept_request", "intercept_response", "intercept_stream")


class Interceptors:
    def __init__(self, interceptors: Iterable[object]) -> None:
        self.all: tuple[Any, ...] = tuple(interceptors)
        for each in self.all:
            if isinstance(each, type) or not any(hasattr(each, hook) for hook in _HOOKS):
                raise ConfigurationError(
                    f"{each!r} is no interceptor. Pass an instance with one of {_HOOKS}."
                )

    async def request(self, context: CallContext, messages: Sequence[Message]) -> list[Message]:
        for each in self.all:
            if hasattr(each, "intercept_request"):
                messages = await _call(each, each.intercept_request, context, list(messages))
                if not _are_messages(messages):
                    raise ConfigurationError(
                        f"{type(each).__name__}.intercept_request must return the messages."
                    )
        return list(messages)

    async def response(self, context: CallContext, response: ModelResponse) -> ModelResponse:
        for each in reversed(self.all):
            response = await _whole(each, context, response)
        return response

    def stream(self, context: CallContext, reply: Reply) -> Reply:
        for each in reversed(self.all):
            if hasattr(each, "intercept_stream"):
                reply = _piecewise(each, context, reply)
            elif hasattr(each, "intercept_response"):
                reply = _held_back(each, context, reply)
        return reply


async def _call(interceptor: object, hook: Callable[..., Any], context: CallContext, subject: Any) -> Any:
    """Interceptors run on the loop, as the manual says. One of ours may ask for a thread for long text."""
    if getattr(interceptor, "_scans_text", False) and _length(subject) >= LONG_TEXT:
        return await resolved(await off_the_loop(hook, context, subject))
    return await resolved(hook(context, subject))


def _length(subject: Sequence[Message] | Message | ModelResponse) -> int:
    if isinstance(subject, Sequence):
        return sum(map(_length, subject))
    files = sum(len(each.data or b"") for each in getattr(subject, "attachments", ()))
    return len(subject.content) + sum(len(call.arguments) for call in subject.tool_calls) + files


def _are_messages(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, Message) for each in value)


async def _whole(interceptor: Any, context: CallContext, response: ModelResponse) -> ModelResponse:
    if not hasattr(interceptor, "intercept_response"):
        return response
    result = await _call(interceptor, interceptor.intercept_response, context, response)
    if not isinstance(result, ModelResponse):
        raise ConfigurationError(f"{type(interceptor).__name__}.intercept_response must return the response.")
    return result


async def _held_back(interceptor: Any, context: CallContext, reply: Reply) -> Reply:
    """No piece may pass an interceptor that can only judge a whole reply."""
    async with aclosing(reply):
        async for part in reply:
            if isinstance(part, ModelResponse):
                response = await _whole(interceptor, context, part)
                yield response.content
                yield response


def _started(interceptor: Any, context: CallContext, pieces: AsyncGenerator[str]) -> AsyncGenerator[object]:
    result = interceptor.intercept_stream(context, pieces)
    if isinstance(result, AsyncGenerator):
        return result
    if isinstance(result, Coroutine):
        result.close()
    raise ConfigurationError(
        f"{type(interceptor).__name__}.intercept_stream must be an async generator: `async def` with `yield`."
    )


async def _piecewise(interceptor: Any, context: CallContext, reply: Reply) -> Reply:
    ends: list[ModelResponse | Exception] = []

    async def pieces() -> AsyncGenerator[str]:
        try:
            async for part in reply:
                if isinstance(part, ModelResponse):
                    ends.append(part)
                else:
                    yield part
        except Exception as error:
            ends.append(error)
            raise

    passed = []
    async with aclosing(reply), aclosing(pieces()) as source:
        async with aclosing(_started(interceptor, context, source)) as intercepted:
            async for piece in intercepted:
                if not isinstance(piece, str):
                    raise ConfigurationError(f"{type(interceptor).__name__}.intercept_stream must yield str.")
                passed.append(piece)
                yield piece
        # If the interceptor stopped reading, the rest still tells the usage and whether the reply was whole.
        async for _ in source:
            pass
    end = ends[-1]
    if isinstance(end, Exception):  # the interceptor swallowed it
        raise end
    # Each hook sees the text once. What is kept is whichever of them changed it.
    response = await _whole(interceptor, context, end)
    yield replace(response, content="".join(passed)) if response.content == end.content else response
