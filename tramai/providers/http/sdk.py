"""Requests through an official SDK's client, which signs in and knows its cloud's paths."""

import importlib
import inspect
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ConfigurationError, ProviderError
from tramai.providers.address import Address
from tramai.providers.failures import unreadable
from tramai.providers.http.connection_errors import connection_failure
from tramai.providers.http.transport import CONNECT_TIMEOUT, Incoming, encode
from tramai.providers.request_guard import guard_request


def client_package(client: object, sdk: str | None) -> str:
    """Which package `client` is from: "httpx" or `sdk`."""
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    for package in ("httpx", sdk):
        if (
            package is not None
            and package in packages
            and inspect.iscoroutinefunction(getattr(client, "post", None))
        ):
            return package
    wanted = "an httpx.AsyncClient" + (f" or an async client of the {sdk} package" if sdk else "")
    raise ConfigurationError(
        f"client must be {wanted}, not {type(client).__module__}.{type(client).__name__}."
    )


class SdkTransport:
    def __init__(self, address: Address, package: str, client: Any) -> None:
        self._sdk, self._http = importlib.import_module(package), importlib.import_module("httpx2")
        self.errors: tuple[type[Exception], ...] = (
            self._sdk.APIConnectionError,
            self._http.HTTPError,
            OSError,
        )
        self._address = address
        self._client = client
        self._prefix = "" if package == "openai" else "/v1"
        self._options = {
            "max_retries": 0,
            "follow_redirects": False,
            "timeout": self._http.Timeout(None, connect=CONNECT_TIMEOUT),
        }
        if package == "openai":
            self._options["security"] = {"bearer_auth": True}  # never the client's admin key

    async def send(self, path: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> Incoming:
        """The format's `headers` are not used: the SDK sends its own."""
        plain = from_json(encode(body))  # Plain values, and a copy: the cloud clients edit it.
        guard_request(self._address, self._client)
        try:
            response = await self._client.post(
                self._prefix + path,
                body=plain,
                cast_to=self._http.Response,
                options={
                    **self._options,
                    "headers": {"Accept-Encoding": "identity", **self._address.extra_headers},
                },
                stream=True,
            )
        except self._sdk.APIStatusError as error:
            response = error.response
        except Exception as error:  # Signing in raises the errors of each cloud's own library.
            if isinstance(error, (ConfigurationError, *self.errors)):
                raise
            raise ProviderError(
                f"The SDK's client sent no request. {type(error).__name__}: {error}"
            ) from None
        # The openai package takes the credentials off the request of an error.
        key = getattr(self._client, "api_key", None) or ""
        incoming = Incoming(
            response, self._address.secrets.with_headers(response.request.headers, key), response.request.url
        )
        if incoming.status == 200 and "amazon.eventstream" in response.headers.get("content-type", ""):
            incoming.chunks = self._as_events(incoming.chunks)
        return incoming

    async def get(self, path: str) -> None:
        """The client is the user's."""

    def translate(self, error: Exception) -> ProviderError:
        return connection_failure(error, self._address, self._http)

    async def aclose(self) -> None:
        """The client is the user's to close."""

    async def _as_events(self, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
        """Bedrock's binary frames as server-sent events."""
        damaged = importlib.import_module("botocore.eventstream").ParserError
        async with aclosing(chunks), aclosing(self._client._make_sse_decoder().aiter_bytes(chunks)) as events:
            try:
                async for event in events:
                    yield b"data: %s\n\n" % event.data.encode().replace(b"\n", b" ")
            except (damaged, ValueError):
                raise unreadable("The stream holds a damaged frame") from None
