"""Words a failed connection for the user."""

import socket
import ssl
from types import ModuleType

from tramai.core.errors import ProviderError
from tramai.providers.address import Address
from tramai.providers.failures import PROXY_HINT


def connection_failure(error: BaseException, address: Address, http: ModuleType) -> ProviderError:
    """`http` is the transport's own library: httpx, or the SDKs' httpx2. Either may run over aiohttp."""
    import aiohttp  # slow to import, and a client of an SDK may never need it

    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)

    def has(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if has(http.LocalProtocolError):  # It quotes the header, and so the key.
        return ProviderError("The client has a header that cannot be sent. Look for a line break in its key.")
    detail = next((str(cause) for cause in reversed(causes) if str(cause)), type(error).__name__)
    for cause in causes:
        if isinstance(cause, aiohttp.ClientHttpProxyError):  # its text has the proxy's URL
            return ProviderError(
                f"The proxy answered HTTP {cause.status} when asked to connect to {address.endpoint}. "
                + PROXY_HINT,
                retryable=True,  # whatever the status, so that a route outside the proxy is tried
            )
    if has(aiohttp.ClientProxyConnectionError):
        return ProviderError(
            f"Cannot connect to the proxy for {address.endpoint} ({detail}). {PROXY_HINT}", retryable=True
        )
    if has(aiohttp.http.HttpProcessingError, aiohttp.ClientResponseError):  # these quote bytes, cut anywhere
        detail = "the server or a proxy did not answer with a valid, whole HTTP response"
    too_slow = aiohttp.ConnectionTimeoutError, http.ConnectTimeout
    if has(ConnectionRefusedError, aiohttp.ClientConnectorError, socket.gaierror, *too_slow):
        hint = address.vendor.start_hint
        if has(ssl.SSLCertVerificationError):
            hint = "Check its certificate, or set SSL_CERT_FILE."
        elif has(ssl.SSLError):
            hint = "Check that it serves HTTPS on that port."
        return ProviderError(f"Cannot connect to {address.endpoint} ({detail}). {hint}", retryable=True)
    return ProviderError(f"The connection to {address.endpoint} failed: {detail}", retryable=True)
