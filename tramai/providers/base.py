"""One request over HTTP, in any format, to any vendor."""

import asyncio
import contextlib
import copy
import re
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from tramai.concurrency.bounded_threads import off_the_loop
from tramai.core.call_events import Reasoning
from tramai.core.checks import check_number
from tramai.core.embeddings import EmbeddingLimits, Vectors
from tramai.core.errors import ConfigurationError, ProviderError
from tramai.core.messages import ModelRequest, ModelResponse
from tramai.core.protocols.provider import MAX_CONCURRENCY, SchemaMode
from tramai.providers.adapting.drafts import TO_RESPONSES, body_of, needs_responses, with_extra_body
from tramai.providers.adapting.llama_server import LlamaServer, would_misread
from tramai.providers.adapting.optional_fields import REMEDIES, Draft, Refusals, Remedy
from tramai.providers.address import Address
from tramai.providers.catalog import AZURE, LLAMA_SERVER, Vendor
from tramai.providers.failures import from_status
from tramai.providers.http.rate_headers import report_headroom
from tramai.providers.http.sdk import SdkTransport, client_package
from tramai.providers.http.transport import MAX_BODY, MAX_ERROR_BODY, Incoming, Transport
from tramai.providers.reading import StreamReading, read_body
from tramai.providers.wire import FORMATS
from tramai.providers.wire.common import Format, Json
from tramai.providers.wire.embeddings import (
    MAX_VECTORS_BODY,
    OPENAI_EMBEDDINGS,
    EmbeddingFormat,
    as_too_long,
    read_vectors,
)
from tramai.providers.wire.reasoning import claude_output_tokens

if TYPE_CHECKING:
    from tramai.providers.http.direct import DirectTransport

_SDKS = {"chat": "openai", "responses": "openai", "messages": "anthropic"}  # whose clients can carry a format
_MAX_MESSAGE = 1000
_DRAIN_SECONDS = 0.1
_REQUEST_ID_HEADERS = (b"x-request-id", b"request-id", b"x-amzn-requestid")


class HttpProvider:
    """A provider for `home`, or for whichever vendor `base_url` or the client belongs to."""

    default_model: str | None = None

    def __init__(
        self,
        home: Vendor,
        *,
        api_key: str | Literal[False] | None = None,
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
            self._package = client_package(client, _SDKS.get(home.api))
            if self._package == "httpx":
                signed_in = client.auth is not None or any(
                    name in client.headers for name in ("authorization", "x-goog-api-key")
                )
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
        # Azure's dated form of address has a path for Chat Completions alone.
        self._may_move = (
            api is None and self._vendor.has_responses_too and "/deployments/" not in self._address.path
        )
        self._refusals = self._new_refusals()
        is_chat = (api or self._vendor.api) == "chat"
        self._llama = LlamaServer() if self._vendor.may_be_llama_server and is_chat else None
        self._closes_think_only: set[str] = set()  # models whose last stream had a </think> and no <think>
        self._lacks_own_key = api_key is False
        self.name = self._vendor.name
        self.endpoint = self._address.endpoint
        self.max_concurrency = max_concurrency
        self.requests_per_minute, self.tokens_per_minute = requests_per_minute, tokens_per_minute

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self.endpoint}>"

    def check(self, model: str) -> None:
        """Called by `create` for a `model`. Raises `ConfigurationError` for a missing or bad key."""
        if self._address.problem:
            raise ConfigurationError(self._address.problem)

    def schema_mode(self, model: str, has_tools: bool) -> SchemaMode | None:
        """How the server enforces a schema for `model`, or None. With `has_tools`, some cannot."""
        vendor = self._vendor
        if (has_tools and not vendor.schema_with_tools) or re.match(vendor.models_without_schema, model):
            return None
        return vendor.schema

    def _default_max_tokens(self, request: ModelRequest) -> int | None:
        """The output limit that is sent for a request with no `max_tokens`, if one is."""
        return claude_output_tokens(request) if (self._api or self._vendor.api) == "messages" else None

    async def prepare(self, model: str) -> None:
        """Import the HTTP libraries for any `model`, so that no request's timeout counts that time."""
        _ = self._transport

    async def complete(self, request: ModelRequest, /) -> ModelResponse:
        """Send `request` once, and give the whole reply. Retries and timeouts are the engine's.

        Raises:
            ProviderError: The request failed, or its reply cannot be read.
            ConfigurationError: The provider is not set up for it.
        """
        incoming = None
        try:
            wire, incoming = await self._send(request, stream=False)
            try:
                return _identified(read_body(wire, await incoming.read(MAX_BODY), incoming.secrets), incoming)
            finally:
                await incoming.aclose()
        except self._failures as error:
            failure = self._safe(error, incoming)
        raise failure

    async def stream(self, request: ModelRequest, /) -> AsyncGenerator[str | Reasoning | ModelResponse]:
        """Send `request` once. Yield each network read's text, "" if it had none, and then the response.

        Raises:
            ProviderError: The request failed, or the stream broke off.
        """
        incoming, reading, unopened = None, None, self._closes_think_only
        try:
            wire, incoming = await self._send(request, stream=True)
            try:
                reading = StreamReading(
                    wire,
                    incoming.secrets,
                    show_reasoning=request.show_reasoning,
                    expects_bare_close=request.model in unopened,
                )
                async for chunk in incoming.chunks:
                    for piece in reading.feed(chunk):
                        yield piece
                    if reading.over:
                        break
                try:
                    rest, response = reading.finish()
                finally:
                    (unopened.add if reading.had_bare_close else unopened.discard)(request.model)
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
            yield _identified(response, incoming)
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

    def _embedding_body(self, request: ModelRequest) -> dict[str, Any]:
        wire = self._embedding_format()
        assert wire is not None
        body = wire.write(request, self._vendor)
        return body if wire.writes_extra_body else with_extra_body(body, request)

    async def _embed(self, request: ModelRequest, /) -> Vectors:
        wire, incoming = self._embedding_format(), None
        assert wire is not None
        try:
            self._check_can_send(request)
            body = self._embedding_body(request)
            incoming = await self._transport.send(wire.path(request, False), wire.headers, body)
            report_headroom(incoming.headers)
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

    @property
    def _takes_keys(self) -> bool:
        """False if something that a tenant's key cannot replace would sign its requests in."""
        has_auth = self._client is not None and (self._package != "httpx" or self._client.auth is not None)
        return not has_auth and not self._address.url_signs_in

    def _with_key(self, key: str) -> Self:
        """This provider as a tenant's key reaches it. The two share their connections."""
        transport = cast("DirectTransport", self._transport)
        own = copy.copy(self)
        own._address, own._lacks_own_key = self._address.with_key(key), False
        own._transport = transport.at(own._address)
        own._refusals = self._new_refusals()  # what one account may not ask for, another may
        return own

    def _new_refusals(self) -> Refusals:
        return Refusals((TO_RESPONSES, *REMEDIES) if self._may_move else REMEDIES)

    def _check_can_send(self, request: ModelRequest) -> None:
        self.check(request.model)
        if self._lacks_own_key:
            raise ConfigurationError(
                f"{self.name} has api_key=False. Use it through an engine, with api_keys."
            )

    def _format(self, request: ModelRequest) -> Format:
        if self._may_move and needs_responses(request, self._vendor):
            return FORMATS["responses"]
        return FORMATS[self._api or self._vendor.api]

    def _first_body(self, request: ModelRequest, *, stream: bool) -> dict[str, Any]:
        """What `_send` would try first, as far as that is known without asking the server."""
        vendor = LLAMA_SERVER if self._llama is not None and self._llama.is_found else self._vendor
        return body_of(self._refusals.avoided(Draft(request, vendor, self._format(request), stream)))

    async def _send(self, request: ModelRequest, *, stream: bool) -> tuple[Format, Incoming]:
        """A reply that the server has begun, and its format. Optional fields that it refuses are left out."""
        self._check_can_send(request)
        vendor, llama = self._vendor, self._llama
        if llama is not None:
            request = await llama.fitted(request, self._transport, self._address.path.removesuffix("/v1"))
            vendor = LLAMA_SERVER if llama.is_found else vendor
        draft = self._refusals.avoided(Draft(request, vendor, self._format(request), stream))
        body, used = body_of(draft), list[Remedy]()
        while True:
            path = draft.wire.path(draft.request, stream)
            incoming = await self._transport.send(path, draft.wire.headers, body)
            report_headroom(incoming.headers)
            if llama is not None:
                llama.notice(incoming)
                if llama.is_found and vendor is not LLAMA_SERVER and would_misread(request):
                    await incoming.aclose()  # Only this reply showed what the server is.
                    return await self._send(request, stream=stream)
            if incoming.status < 300:
                for remedy in used:
                    self._refusals.remember(request, remedy)
                return draft.wire, incoming
            draft, body = self._remedied(await self._refused(incoming), draft, body, used)

    def _remedied(
        self, error: ProviderError, draft: Draft, body: Json, used: list[Remedy]
    ) -> tuple[Draft, Json]:
        """The request without what `error` complains of. Raises `error` if that is nothing of ours."""
        for remedy in self._refusals.remedies_for(error):
            if remedy not in used and (changed := body_of(mended := remedy.apply(draft))) != body:
                used.append(remedy)
                return mended, changed
        raise error

    async def _refused(self, incoming: Incoming) -> ProviderError:
        body = b""
        try:
            # The status and headers say enough if the body breaks off.
            with contextlib.suppress(*self._failures):
                body = await incoming.read(MAX_ERROR_BODY)
        finally:
            await incoming.aclose()
        hint = f"The path was {incoming.path}. {self._vendor.not_found_hint}"
        return self._safe(from_status(incoming.status, incoming.response.headers, body, hint), incoming)

    def _safe(self, error: Exception, incoming: Incoming | None) -> ProviderError:
        """`error` as a `ProviderError` with no secret in its text, and no cause or frames that hold one."""
        failure = error if isinstance(error, ProviderError) else self._transport.translate(error)
        message = (incoming or self._address).secrets.hide_in_error(str(failure))
        failure.args = (message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}...",)
        if incoming is not None and incoming.status < 300 and failure._was_accepted is None:
            failure._was_accepted = True
        failure.__cause__ = failure.__context__ = None
        return failure.with_traceback(None)


def _identified(response: ModelResponse, incoming: Incoming) -> ModelResponse:
    """With the id that the vendor's support asks for, where a header has one."""
    for name in _REQUEST_ID_HEADERS:
        if value := incoming.headers.get(name):
            request_id = incoming.secrets.hide_in_reply(value.decode("latin-1"))
            object.__setattr__(response, "request_id", request_id)  # nobody has seen it, and a copy is slow
            break
    return response
