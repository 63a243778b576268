"""What a provider needs from an HTTP client, and the limits on what it reads."""

import zlib
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Protocol

from pydantic_core import to_json

from tramai.core.errors import ConfigurationError, ProviderError
from tramai.providers.failures import unreadable
from tramai.providers.secrets import Secrets

CONNECT_TIMEOUT = 10.0
MAX_BODY = 32 << 20  # also of one event
MAX_STREAM = 128 << 20
MAX_ERROR_BODY = 1 << 20
_INFLATE_STEP = 1 << 16
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # told apart by the header


class Incoming:
    """A response whose body is still to be read. It wraps httpx's, or the SDKs' httpx2's."""

    __slots__ = ("chunks", "headers", "path", "response", "secrets", "status")

    def __init__(self, response: Any, secrets: Secrets, url: Any) -> None:
        self.path: str = url.path
        self.response = response
        self.secrets = secrets
        self.status: int = response.status_code
        # By their names in lower case. A look-up in httpx's own goes through them all.
        self.headers: dict[bytes, bytes] = {name.lower(): value for name, value in response.headers.raw}
        self.chunks = _chunks(response, self.headers.get(b"content-encoding", b"").lower())

    async def read(self, limit: int) -> bytes:
        """The body. Reading stops as soon as it is longer than `limit`."""
        parts, size = [], 0
        async for chunk in self.chunks:
            parts.append(chunk)
            size += len(chunk)
            if size > limit:
                break
        return b"".join(parts)

    async def aclose(self) -> None:
        try:
            await self.chunks.aclose()
        finally:
            await self.response.aclose()


class Transport(Protocol):
    errors: tuple[type[Exception], ...]
    """What sending and reading raise when the connection fails."""

    async def send(self, path: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> Incoming: ...

    async def get(self, path: str) -> Incoming | None:
        """Ask for `path` at the server's root, which the base URL may lie below.

        Nothing is sent through a user's client or mock, which expects only the requests of its calls.
        """

    def translate(self, error: Exception) -> ProviderError:
        """One of its `errors`, worded for the user."""

    async def aclose(self) -> None: ...


def encode(body: Mapping[str, Any]) -> bytes:
    try:
        return to_json(body)
    except ValueError as error:
        raise ConfigurationError(
            f"The request cannot be written as JSON. Check its text and extra_body: {error}"
        ) from None


def too_large(what: str, limit: int) -> ProviderError:
    return ProviderError(f"{what} is larger than the limit of {limit >> 20} MiB.", retryable=False)


async def _chunks(response: Any, encoding: bytes) -> AsyncGenerator[bytes]:
    """The body, inflated in small steps. httpx would inflate a whole read at once, whatever its size."""
    if response.is_stream_consumed:  # by a mock, a hook or an SDK
        yield response.content
        return
    inflater = None if encoding in (b"", b"identity") else zlib.decompressobj(_GZIP_OR_ZLIB)
    reads = aiter(response.stream)
    try:
        async for chunk in reads:
            if inflater is None:
                yield chunk
                continue
            while not inflater.eof and (part := inflater.decompress(chunk, _INFLATE_STEP)):
                yield part
                chunk = inflater.unconsumed_tail
    except zlib.error:
        raise unreadable("The reply cannot be decompressed. Its encoding is", encoding) from None
    finally:
        if isinstance(reads, AsyncGenerator):
            await reads.aclose()
