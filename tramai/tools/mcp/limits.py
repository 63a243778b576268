"""Stops reading a server's message at `MAX_MESSAGE` bytes. The `mcp` package limits only SSE events."""

import codecs
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

import httpx2

MAX_MESSAGE = 32 * 2**20
# The package's only hook into a child process's output is the name of its encoding. This one is UTF-8.
ENCODING = "tramai_mcp"
ON_OVERFLOW: ContextVar[Callable[[], None]] = ContextVar("tramai_mcp_overflow")

_TOO_LARGE = f"the message is over {MAX_MESSAGE >> 20} MiB"
_UTF_8 = codecs.lookup("utf-8")


class _LineLimit(codecs.BufferedIncrementalDecoder):
    _length = 0  # of the line so far

    def _buffer_decode(self, input: Any, errors: str, final: bool) -> tuple[str, int]:
        first, newline, rest = input.partition(b"\n")
        if self._length + len(first) > MAX_MESSAGE:
            ON_OVERFLOW.get()()
            raise ConnectionError(_TOO_LARGE)  # the package then ends the session, and drops further output
        text, used = codecs.utf_8_decode(input, errors, final)
        self._length = len(rest.rpartition(b"\n")[2]) if newline else self._length + used
        return text, used


_CODEC = codecs.CodecInfo(_UTF_8.encode, _UTF_8.decode, incrementaldecoder=_LineLimit, name=ENCODING)
codecs.register({ENCODING: _CODEC}.get)


class _BodyLimit(httpx2.AsyncByteStream):
    def __init__(self, body: Any) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        length = 0
        async for chunk in self._body:
            length += len(chunk)
            if length > MAX_MESSAGE:
                raise httpx2.StreamError(_TOO_LARGE)  # the package fails this one request with its text
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def limit_body(response: httpx2.Response) -> None:
    """A hook for the HTTP client. An event stream holds many messages, so its whole body has no limit."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        response.stream = _BodyLimit(response.stream)
