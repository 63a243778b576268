"""Where a provider's requests go, and with which credentials: from arguments and the environment."""

import base64
import copy
import hashlib
import os
import re
from collections.abc import Collection, Mapping
from typing import Literal
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from tramai.core.errors import ConfigurationError
from tramai.core.loopback import is_loopback
from tramai.providers.catalog import ANTHROPIC, AZURE, OLLAMA, OLLAMA_PORT, Vendor, vendor_at
from tramai.providers.secrets import CREDENTIAL_HEADERS, Secrets

_HEADER_VALUE = re.compile(r"[!-~]+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_TEXT = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|pass|auth|code|credential", re.IGNORECASE)

# These say who pays, so none of the operator's goes with a tenant's key.
_ACCOUNT_HEADERS = {
    *CREDENTIAL_HEADERS,
    *("x-goog-user-project", "openai-organization", "openai-project"),
}


class Address:
    """`problem` says why no request can be sent, and `endpoint` is the URL in a form that is safe to show."""

    def __init__(
        self,
        home: Vendor,
        base_url: str | None,
        api_key: str | Literal[False] | None,
        *,
        signed_in: bool,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        url = _parse(home, base_url)
        self.vendor = vendor = vendor_at(url, home)
        self.problem: str | None = None
        self.headers: dict[str, str] = {}
        self.withheld: Collection[str] = ()  # the headers of a user's client that must not be sent
        self.extra_headers = _checked(headers)  # the user's, which are in `headers` too
        own = {name.lower(): value for name, value in self.extra_headers.items()}
        signed_in = signed_in or bool(
            own.keys() & {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
        )
        self.is_loopback = is_loopback(url.hostname or "")

        path = url.path.rstrip("/") or vendor.path
        if home is ANTHROPIC:
            path = path.removesuffix("/v1") + "/v1"
        self._base = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"
        self.path = path
        self._query = url.query and f"?{url.query}"
        # A query may choose the backend, so it must tell cache keys apart, but it may also hold a key.
        self.endpoint = self._base + (url.query and f"#{hashlib.sha256(url.query.encode()).hexdigest()[:12]}")

        # A key from the environment goes only to its own vendor, or to a server that the environment names.
        owner = home if base_url is None and not vendor.key_variables else vendor
        source = "api_key"
        if api_key is None and not signed_in:
            source = next((name for name in owner.key_variables if os.environ.get(name)), "")
            api_key = os.environ.get(source)
        self._is_dated_azure = vendor is AZURE and "/deployments/" in path
        if api_key:
            self._add_key(api_key, source)
        elif vendor.needs_key and not signed_in and api_key is not False:
            self.problem = f"{vendor.name} needs an API key. Set {vendor.key_variables[0]}, or pass api_key=."
        for header, variable in owner.header_variables:
            if value := os.environ.get(variable):
                self._add_header(header, value, variable)

        secrets = [str(api_key or ""), *(v for k, v in parse_qsl(url.query) if _SECRET_PARAMETER.search(k))]
        self.url_signs_in = bool(url.username or url.password or secrets[1:])
        if url.username or url.password:
            user, password = unquote(url.username or ""), unquote(url.password or "")
            basic = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers["authorization"] = f"Basic {basic}"
            secrets += [password or user, basic]
        self.headers |= own
        secrets += [
            value.rpartition(" ")[2]
            for name, value in own.items()
            if _SECRET_PARAMETER.search(name) or name == "cookie"
        ]
        # Ollama's manual has users pass "ollama" as the key.
        self.secrets = Secrets(secret for secret in secrets if secret != vendor.name)

    def url(self, path: str) -> str:
        """`path` may have a query of its own."""
        return self._base + path + (self._query.replace("?", "&", 1) if "?" in path else self._query)

    def with_key(self, key: str) -> "Address":
        """The same address, with a tenant's key in place of the operator's account."""
        own = copy.copy(self)
        own.problem, own.secrets = None, self.secrets.with_headers({}, key)
        own.headers = {name: value for name, value in self.headers.items() if name not in _ACCOUNT_HEADERS}
        own._add_key(key, "A key in api_keys")
        own.withheld = _ACCOUNT_HEADERS - own.headers.keys()
        return own

    def _add_key(self, key: str, source: str) -> None:
        if self._is_dated_azure and not source.endswith("_TOKEN"):
            self._add_header("api-key", key, source)
            return
        if self.vendor.key_is_bearer:
            self._add_header("authorization", key, source, "Bearer ")
        for header in self.vendor.key_headers:
            self._add_header(header, key, source)

    def _add_header(self, header: str, value: object, source: str, prefix: str = "") -> None:
        if isinstance(value, str) and _HEADER_VALUE.fullmatch(value):
            self.headers[header] = prefix + value
        else:
            self.problem = (
                f"{source} cannot be sent: it must be ASCII text with no space or line break. "
                "Copy it again, or strip it if it was read from a file."
            )


def _checked(headers: Mapping[str, str] | None) -> dict[str, str]:
    if headers is not None and not isinstance(headers, Mapping):
        raise ConfigurationError('headers must be a dictionary, such as {"X-Team": "search"}.')
    for position, (name, value) in enumerate((headers or {}).items(), 1):
        # A wrong name is not quoted, since it may be a whole line with a key in it.
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigurationError(f"Name {position} of headers must be one word, with no space or colon.")
        if name.lower() in _FRAMING_HEADERS:
            raise ConfigurationError(f"Remove {name} from headers: it is set for each request.")
        if not isinstance(value, str) or not _HEADER_TEXT.fullmatch(value):
            raise ConfigurationError(
                f"The header {name} must be a str of ASCII text, on one line and with no space at its ends."
            )
    return dict(headers or {})


def _parse(home: Vendor, base_url: str | None) -> SplitResult:
    source = home.url_variable if base_url is None else "base_url"
    text = str((os.environ.get(source) or home.url) if base_url is None else base_url).strip()
    if not text and base_url is None:
        raise ConfigurationError(f"{home.name} needs an address. Set {source} to your resource's URL.")
    try:
        url = urlsplit(_ollama_url(text) if home is OLLAMA else text)
        host = (url.hostname or "").encode("idna")
        is_one_word = text.isprintable() and " " not in text
        if url.scheme in ("http", "https") and host and url.port != 0 and is_one_word:
            return url
    except ValueError:
        pass
    # The URL may hold a password, so it is not shown.
    raise ConfigurationError(
        f"{source} is not a valid URL. Write it like https://host/v1 or http://host:8080/v1."
    )


def _ollama_url(text: str) -> str:
    """Ollama's own variable may lack the scheme, the host or the port, or say "listen everywhere"."""
    if "://" not in text:
        host, slash, path = text.partition("/")
        port = "" if re.search(r":\d+$", host) else f":{OLLAMA_PORT}"
        text = f"http://{host}{port}{slash}{path}"
    return re.sub(r"^http://(0\.0\.0\.0|\[::\]|)(?=[:/]|$)", "http://127.0.0.1", text)
