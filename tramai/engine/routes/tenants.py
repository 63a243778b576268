"""Routes as one tenant's key reaches them, with holds, breakers and rate limits of that key's own."""

import hashlib
import weakref

from cachetools import LRUCache

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.errors import ConfigurationError
from tramai.engine.routes.route import Host, Policies, Route

_MOST_KEPT = 1000  # routes that were used lately, and as many again that have something to remember

_Name = tuple[str, str]  # a route's or a provider's name, and the digest of a key


class Tenants:
    """Memory is bounded: the state of a key that is idle and well is dropped, as nothing is lost with it."""

    def __init__(self, policies: Policies) -> None:
        self._policies = policies
        # Whatever a call or one of the caches still holds is found here, so one key never has two states.
        self._hosts = weakref.WeakValueDictionary[_Name, Host]()
        self._routes = weakref.WeakValueDictionary[_Name, Route]()
        self._recent: LRUCache[_Name, Route] = LRUCache(_MOST_KEPT)
        self._troubled: LRUCache[_Name, Route] = LRUCache(_MOST_KEPT)

    def route(self, shared: Route, key: str) -> Route:
        """`shared`, but with `key` in place of the provider's own."""
        digest = hashlib.sha256(f"tramai api key {key}".encode(errors="surrogatepass")).hexdigest()
        name = shared.name, digest
        with STATE_LOCK:
            route = self._routes.get(name)
        if route is None:
            route = shared.on_host(self._host(shared, key, digest), self._policies)
        with STATE_LOCK:
            route = self._routes.setdefault(name, route)
            if name not in self._recent and len(self._recent) >= _MOST_KEPT:
                oldest, dropped = self._recent.popitem()
                if self._is_troubled(dropped):
                    self._troubled[oldest] = dropped
            self._recent[name] = route
        return route

    def _host(self, shared: Route, key: str, digest: str) -> Host:
        name = shared.host.name, digest
        with STATE_LOCK:
            host = self._hosts.get(name)
        if host is None:
            check_takes_keys(shared.host)
            host = shared.host.with_provider(shared.host.provider._with_key(key), digest, self._policies)
        host.provider.check(shared.model)
        with STATE_LOCK:
            return self._hosts.setdefault(name, host)

    def _is_troubled(self, route: Route) -> bool:
        limiter = route.host.rate_limiter
        return not route.is_well(self._policies.clock()) or (limiter is not None and limiter.is_in_use())


def check_takes_keys(host: Host) -> None:
    if not getattr(host.provider, "_takes_keys", False):
        raise ConfigurationError(
            f"The provider {host.name!r} cannot take a key from api_keys. Only tramai's HTTP providers can, "
            "unless a client or the URL signs them in. To allow it as it is, give True in place of the key."
        )
