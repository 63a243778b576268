"""Requests through httpx: a pool of our own for each event loop, or the user's client."""

import copy
import functools
import os
import ssl
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.request import getproxies

import aiohttp
import httpx

from tramai.concurrency.per_loop import PerLoop
from tramai.core.errors import ConfigurationError, ProviderError
from tramai.providers.address import Address
from tramai.providers.http.connection_errors import connection_failure
from tramai.providers.http.pool import ConnectionPool
from tramai.providers.http.transport import CONNECT_TIMEOUT, Incoming, encode
from tramai.providers.request_guard import guard_request

_TIMEOUT = httpx.Timeout(None, connect=CONNECT_TIMEOUT)
_EXTENSIONS = {"timeout": _TIMEOUT.as_dict()}
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "tramai"}
_LARGE_BODY = 1 << 19


# Signs a request with this content, and gives the secrets that it used.
Signer = Callable[[httpx.Request, bytes], Awaitable[list[str]]]


class DirectTransport:
    errors: tuple[type[Exception], ...] = (
        httpx.HTTPError,
        aiohttp.ClientError,
        aiohttp.http.HttpProcessingError,
        OSError,
    )

    def __init__(self, address: Address, client: Any, sign: Signer | None = None) -> None:
        self._address, self._sign = address, sign
        self._url = httpx.URL(address.url(""))
        self._targets: dict[str, tuple[httpx.URL, httpx.Headers]] = {}  # by path, as they are slow to parse
        self._client: httpx.AsyncClient | None = client
        self._pools: PerLoop[ConnectionPool] = PerLoop(ConnectionPool.aclose)

    def at(self, address: Address) -> "DirectTransport":
        """A transport with other credentials, over the same connections."""
        other = copy.copy(self)
        other._address, other._targets, other._sign = address, {}, None
        return other

    async def send(self, path: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> Incoming:
        if (target := self._targets.get(path)) is None:
            url = httpx.URL(self._address.url(path))
            target = self._targets[path] = (
                url,
                httpx.Headers({**_HEADERS, **headers, **self._address.headers}),
            )
        return await self._exchange("POST", *target, encode(body))

    async def get(self, path: str) -> Incoming | None:
        if self._client is not None or self._pools.get(self._open).is_mocked(self._url):
            return None
        headers = httpx.Headers({**_HEADERS, **self._address.headers})
        return await self._exchange("GET", self._url.copy_with(path=path), headers, b"")

    async def _exchange(
        self, method: str, url: httpx.URL, headers: httpx.Headers, content: bytes
    ) -> Incoming:
        if self._client is not None:
            request = self._client.build_request(
                method, url, content=content, headers=headers, timeout=_TIMEOUT
            )
            for name in self._address.withheld:
                request.headers.pop(name, None)
            guard_request(self._address, self._client, request)
            used = [] if self._sign is None else await self._sign(request, content)
            response = await self._client.send(request, stream=True, follow_redirects=False)
            return Incoming(
                response, self._address.secrets.with_headers(response.request.headers, *used), url
            )

        request = httpx.Request(
            method, url, headers=headers, stream=httpx.ByteStream(content), extensions=_EXTENSIONS
        )
        request.headers.encoding = "ascii"  # `Address` has checked this; httpx would find it out each time
        if len(content) < _LARGE_BODY:
            request.read()
        else:  # Left as a stream, since aiohttp warns of a large body given as bytes.
            request.headers["content-length"] = str(len(content))
        pool = self._pools.get(self._open)
        guard_request(self._address, pool, request)
        secrets = self._address.secrets
        if self._sign is not None:  # after the guard, since finding credentials may ask a server too
            secrets = secrets.with_headers({}, *await self._sign(request, content))
        return Incoming(await pool.exchange(request), secrets, url)

    def translate(self, error: Exception) -> ProviderError:
        return connection_failure(error, self._address, httpx)

    async def aclose(self) -> None:
        await self._pools.aclose()

    def _open(self) -> ConnectionPool:
        proxied = not self._address.is_loopback and bool(getproxies())
        if proxied or self._url.scheme == "https":
            context = _trusting_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            pool = ConnectionPool(self._url, context, trust_env=proxied)
        except (ValueError, httpx.InvalidURL):
            pass  # Its message may show the proxy's password.
        else:
            if pool.proxy is None or not pool.proxy.url.scheme.startswith("socks"):
                return pool
            raise ConfigurationError(  # aiohttp would speak HTTP to it
                "The environment names a SOCKS proxy. Set HTTPS_PROXY to an HTTP one, list the host in "
                "NO_PROXY, or pass client=httpx.AsyncClient() with httpx[socks] installed."
            )
        raise ConfigurationError("One of HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY is not valid.")


@functools.cache
def _trusting_context(*_variables: str | None) -> ssl.SSLContext:
    """Loading certificates is slow, so it is done once for each value of the variables that httpx reads."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ConfigurationError(
            f"The certificates cannot be loaded ({error}). Check SSL_CERT_FILE."
        ) from None
