"""A pool of connections for one event loop: an httpx client over aiohttp."""

import functools
import ssl
import weakref
from contextvars import ContextVar
from typing import Any, Self

import aiohttp
import httpx
import yarl
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient

from tramai.providers.http.transport import CONNECT_TIMEOUT

_KEEP_ALIVE = 15  # seconds
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT, sock_connect=CONNECT_TIMEOUT)


class _Use:
    """What one request learns of its connection."""

    __slots__ = ("is_reused", "needs_new", "protocol")

    def __init__(self) -> None:
        self.is_reused = self.needs_new = False
        self.protocol: Any = None  # of a reused connection, until the first byte of the reply

    def watch(self, protocol: Any) -> None:
        self.protocol, protocol.data_received = protocol, self._first_data

    def _first_data(self, data: bytes) -> None:
        protocol, self.protocol = self.protocol, None
        del protocol.data_received
        protocol.data_received(data)


_USE: ContextVar[_Use] = ContextVar("tramai_connection")


class _Connector(aiohttp.TCPConnector):
    def __init__(self, context: ssl.SSLContext) -> None:
        # The engine enforces max_concurrency, so a request never waits for the pool.
        super().__init__(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=context)
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        use = _USE.get()
        while True:
            connection = await super().connect(*args, **kwargs)
            use.is_reused = connection.protocol in self._used
            if not use.is_reused:
                self._used.add(connection.protocol)
                return connection
            if not use.needs_new:
                use.watch(connection.protocol)
                return connection
            connection.close()  # whatever ended the other idle connection has likely ended this one


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if chunk := await self._response.content.readany():
            return chunk
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._response.release()
        await self._response.wait_for_close()


def _session(context: ssl.SSLContext) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(context),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_TIMEOUT,
        auto_decompress=False,
    )


class _Unproxied(httpx.AsyncBaseTransport):
    """Saves a tenth of a call over `AiohttpTransport`, which sets every option anew for each request."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._session = _session(context)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            data: Any = request.content
        except httpx.RequestNotRead:
            data = request.stream
        response = await self._session.request(
            request.method,
            yarl.URL(str(request.url), encoded=True),
            headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
            data=data,
            allow_redirects=False,
        )
        return httpx.Response(
            response.status, headers=response.raw_headers, stream=_Body(response), request=request
        )

    async def aclose(self) -> None:
        await self._session.close()


class ConnectionPool(HttpxAiohttpClient):
    """For requests to `url`. `proxy` is the one that the environment names for it, if `trust_env`."""

    def __init__(self, url: httpx.URL, verify: ssl.SSLContext, *, trust_env: bool) -> None:
        super().__init__(
            verify=verify, trust_env=trust_env, transport=None if trust_env else _Unproxied(verify)
        )
        self.proxy: httpx.Proxy | None = None
        if isinstance(transport := self._transport_for_url(url), AiohttpTransport):
            transport.client, self.proxy = functools.partial(_session, verify), transport.proxy

    def is_mocked(self, url: httpx.URL) -> bool:
        """Whether something, as respx does, has put its own transport in place of ours."""
        return not isinstance(self._transport_for_url(url), _Unproxied | AiohttpTransport)

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        """`send` without cookies, redirects, auth flows, or the log line that would show the URL's query.

        An idle connection can die unannounced, as when a load balancer forgets it. That is no failure of the
        server's, so the request is sent once more, on a new connection.
        """
        transport = self._transport_for_url(request.url)
        _USE.set(use := _Use())
        try:
            return await transport.handle_async_request(request)
        except (aiohttp.ClientConnectionError, httpx.ConnectError):
            if not use.is_reused or use.protocol is None or self.is_closed:
                raise
        use.needs_new = True
        return await transport.handle_async_request(request)
