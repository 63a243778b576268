"""A pool of connections for one event loop: an httpx client over aiohttp."""

import ssl
import weakref
from contextvars import ContextVar
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport, HttpxAiohttpClient

_KEEP_ALIVE = 15  # seconds


class _Use:
    """What one request learns of its connection."""

    __slots__ = ("is_reused", "needs_new", "was_answered")

    def __init__(self) -> None:
        self.is_reused = self.needs_new = self.was_answered = False


_USE: ContextVar[_Use] = ContextVar("tramai_connection")


class _Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        # The engine enforces max_concurrency, so a request never waits for the pool.
        super().__init__(limit=0, keepalive_timeout=_KEEP_ALIVE)
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        use = _USE.get()
        while True:
            connection = await super().connect(*args, **kwargs)
            protocol: Any = connection.protocol
            use.is_reused = protocol in self._used
            if not use.is_reused:
                self._used.add(protocol)
                return connection
            if not use.needs_new:
                _note_first_byte(protocol, use)
                return connection
            connection.close()  # whatever ended the other idle connection has likely ended this one


def _note_first_byte(protocol: Any, use: _Use) -> None:
    def data_received(data: bytes) -> None:
        use.was_answered = True
        del protocol.data_received
        protocol.data_received(data)

    protocol.data_received = data_received


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=_Connector(), cookie_jar=aiohttp.DummyCookieJar())


class ConnectionPool(HttpxAiohttpClient):
    """For requests to `url`. `proxy` is the one that the environment names for it, if `trust_env`."""

    def __init__(self, url: httpx.URL, verify: ssl.SSLContext, *, trust_env: bool) -> None:
        super().__init__(verify=verify, trust_env=trust_env)
        self.proxy: httpx.Proxy | None = None
        if isinstance(transport := self._transport_for_url(url), AiohttpTransport):  # else it is mocked
            transport.client, self.proxy = _session, transport.proxy

    async def exchange(self, request: httpx.Request) -> httpx.Response:
        """`send` without cookies, redirects, auth flows, or the log line that would show the URL's query.

        An idle connection can die unannounced, as when a load balancer forgets it. That is no failure of the
        server's, so the request is sent once more, on a new connection.
        """
        transport, use = self._transport_for_url(request.url), _Use()
        _USE.set(use)
        try:
            return await transport.handle_async_request(request)
        except httpx.ConnectError as error:
            is_reset = isinstance(error.__cause__, aiohttp.ClientConnectionError)
            if not is_reset or not use.is_reused or use.was_answered or self.is_closed:
                raise
        use.needs_new = True
        return await transport.handle_async_request(request)
