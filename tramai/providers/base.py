"""One request over HTTP, in any format, to any vendor."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import Any

from tramai.concurrency.bounded_threads import off_the_loop
from tramai.core.checks import check_number
from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.errors import ConfigurationError, ProviderError
from tramai.core.messages import ModelRequest, ModelResponse
from tramai.core.protocols.provider import MAX_CONCURRENCY, SchemaMode
from tramai.providers.address import Address
from tramai.providers.catalog import ANTHROPIC, AZURE, Vendor
from tramai.providers.failures import from_status
from tramai.providers.http.sdk import SdkTransport, client_package
from tramai.providers.http.transport import MAX_BODY, MAX_ERROR_BODY, Incoming, Transport
from tramai.providers.reading import StreamReading, read_body
from tramai.providers.wire import FORMATS
from tramai.providers.wire.common import Format
from tramai.providers.wire.embeddings import (
    MAX_VECTORS_BODY,
    OPENAI_EMBEDDINGS,
    EmbeddingFormat,
    as_too_long,
    read_vectors,
)

_MAX_MESSAGE = 1000
_DRAIN_SECONDS = 0.1


class HttpProvider:
    """A provider for `home`, or for whichever vendor `base_url` or the client belongs to."""

    default_model: str | None = None

    def __init__(
        self,
        home: Vendor,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        client: Any = None,
        headers: Mapping[str, str] | None = None,
        api: str | None = None,
        max_concurrency: int = MAX_CONCURRENCY,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
    ) -> None:
        check_number("max_concurrency", max_concurrency, whole=True)
        check_number("requests_per_minute", requests_per_minute, whole=True, optional=True)
        check_number("tokens_per_minute", tokens_per_minute, whole=True, optional=True)
        self._client = client
        self._package = "httpx"
        signed_in = False
        if client is not None:
            self._package = client_package(client, "anthropic" if home is ANTHROPIC else "openai")
            if self._package == "httpx":
                signed_in = client.auth is not None or "authorization" in client.headers
            elif api_key is not None or base_url is not None:
                raise ConfigurationError("Give api_key and base_url to the SDK's client, not beside it.")
            else:
                signed_in = True
                if any(kind.__name__ == "AsyncAzureOpenAI" for kind in type(client).__mro__):
                    home = AZURE
            base_url = base_url or str(client.base_url) or None
        self._address = Address(home, base_url, api_key, signed_in=signed_in, headers=headers)
        self._vendor = self._address.vendor
        self._api = api
        self.name = self._vendor.name
        self.endpoint = self._address.endpoint
        self.max_concurrency = max_concurrency
        self.requests_per_minute, self.tokens_per_minute = requests_per_minute, tokens_per_minute

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self.endpoint}>"

    def check(self, model: str) -> None:
        """Raise `ConfigurationError` if the key is missing or cannot be sent."""
        if self._address.problem:
            raise ConfigurationError(self._address.problem)

    def schema_mode(self, model: str, has_tools: bool) -> SchemaMode | None:
        """How the server enforces a schema for this model, if it can."""
        vendor = self._vendor
        if (has_tools and not vendor.schema_with_tools) or re.match(vendor.models_without_schema, model):
            return None
        return vendor.schema

    async def prepare(self, model: str) -> None:
        """Import the HTTP libraries, which should not count toward the first request's timeout."""
        _ = self._transport

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        wire, incoming = self._format(request), None
        try:
            incoming = await self._send(wire, request, stream=False)
            try:
                if incoming.status >= 300:
                    raise await self._refused(incoming)
                return read_body(wire, await incoming.read(MAX_BODY), incoming.secrets)
            finally:
                await incoming.aclose()
        except self._failures as error:
            failure = self._safe(error, incoming)
        raise failure

    async def stream(self, request: ModelRequest, /) -> AsyncGenerator[str | ModelResponse]:
        """Yield the text of each network read, "" if it had none, and then the whole response."""
        wire, incoming, reading = self._format(request), None, None
        try:
            incoming = await self._send(wire, request, stream=True)
            try:
                if incoming.status >= 300:
                    raise await self._refused(incoming)
                reading = StreamReading(wire, incoming.secrets)
                async for chunk in incoming.chunks:
                    yield reading.feed(chunk)
                    if reading.over:
                        break
                rest, response = reading.finish()
                # Reading to the end keeps the connection, but the answer is whole whatever happens here.
                with contextlib.suppress(TimeoutError, *self._failures):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await incoming.read(MAX_ERROR_BODY)
            finally:
                await incoming.aclose()
        except self._failures as error:
            failure = self._safe(error, incoming)
        else:
            if rest:
                yield rest
            yield response
            return
        if reading is not None:
            failure.usage = failure.usage or reading.assembler.usage()
            failure._was_accepted = failure._was_accepted or reading.assembler.has_output
        chunk = b""  # Error trackers record a frame's variables, and this one may hold an echoed key.
        raise failure

    def _embedding_format(self) -> EmbeddingFormat | None:
        return OPENAI_EMBEDDINGS if self._vendor.api in ("chat", "responses") else None

    @property
    def _embedding_limits(self) -> EmbeddingLimits | None:
        wire = self._embedding_format()
        return None if wire is None else wire.limits

    async def _embed(self, request: ModelRequest, /) -> Vectors:
        wire, incoming = self._embedding_format(), None
        assert wire is not None
        try:
            incoming = await self._send(wire, request, stream=False)
            try:
                if incoming.status >= 300:
                    raise as_too_long(await self._refused(incoming))
                return await off_the_loop(read_vectors, wire, await incoming.read(MAX_VECTORS_BODY))
            finally:
                await incoming.aclose()
        except self._failures as error:
            failure = self._safe(error, incoming)
        raise failure

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        if "_transport" in vars(self):
            await self._transport.aclose()

    @cached_property
    def _failures(self) -> tuple[type[Exception], ...]:
        return (ProviderError, *self._transport.errors)

    @cached_property
    def _transport(self) -> Transport:
        if self._package != "httpx":
            return SdkTransport(self._address, self._package, self._client)
        from tramai.providers.http.direct import DirectTransport  # slow to import

        return DirectTransport(self._address, self._client)

    def _format(self, request: ModelRequest) -> Format:
        return FORMATS[self._api or self._vendor.api]

    async def _send(self, wire: Format | EmbeddingFormat, request: ModelRequest, *, stream: bool) -> Incoming:
        body = self._body(wire, request, stream=stream)
        return await self._transport.send(wire.path(request, stream), wire.headers, body)

    def _body(self, wire: Format | EmbeddingFormat, request: ModelRequest, *, stream: bool) -> dict[str, Any]:
        self.check(request.model)
        body = wire.write(request, self._vendor)
        if stream:
            body.update(wire.stream_fields)
        for name, value in (request.extra_body or {}).items():
            if name == "stream":
                raise ConfigurationError('Remove "stream" from extra_body: the return type decides that.')
            ours = body.get(name)
            body[name] = {**ours, **value} if isinstance(ours, dict) and isinstance(value, Mapping) else value
        return body

    async def _refused(self, incoming: Incoming) -> ProviderError:
        body = b""
        # The status and headers say enough if the body breaks off.
        with contextlib.suppress(*self._failures):
            body = await incoming.read(MAX_ERROR_BODY)
        return from_status(incoming.status, incoming.response.headers, body, self._vendor.not_found_hint)

    def _safe(self, error: Exception, incoming: Incoming | None) -> ProviderError:
        """`error` as a `ProviderError` with no secret in its text, and no cause or frames that hold one."""
        failure = error if isinstance(error, ProviderError) else self._transport.translate(error)
        message = (incoming or self._address).secrets.hide_in_error(str(failure))
        failure.args = (message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}...",)
        if incoming is not None and incoming.status < 300 and failure._was_accepted is None:
            failure._was_accepted = True
        failure.__cause__ = failure.__context__ = None
        return failure.with_traceback(None)
