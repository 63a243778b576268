"""Takes a model's reasoning out of its streamed reply, so that interceptors see the two apart."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from tramai.core.call_events import Reasoning
from tramai.core.messages import ModelResponse
from tramai.engine.call import Call
from tramai.engine.hooks.interceptors import Reply

Parts = AsyncGenerator[str | Reasoning | ModelResponse]


async def without_reasoning(call: Call, parts: Parts, show: Callable[[Reasoning], Awaitable[None]]) -> Reply:
    """The reply in `parts`. Each stretch of reasoning passes the interceptors as a reply, and is shown.

    A stretch ends where text begins, so what an interceptor holds back of it still comes before that text.
    """
    following: list[str | ModelResponse] = []

    async def stretch(first: Reasoning) -> Reply:
        pieces = [first.text]
        yield first.text
        async for part in parts:
            if not isinstance(part, Reasoning):
                following.append(part)
                break
            pieces.append(part.text)
            yield part.text
        yield ModelResponse("".join(pieces))

    async with aclosing(parts):
        async for part in parts:
            if not isinstance(part, Reasoning):
                yield part
                continue
            async with aclosing(call.runtime.interceptors.stream(call.context, stretch(part))) as pieces:
                async for piece in pieces:
                    if piece and isinstance(piece, str):
                        await show(Reasoning(piece))
            yield following.pop()  # `parts` ends with a response, or raises
