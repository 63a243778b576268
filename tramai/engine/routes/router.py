"""From the settings of a call to its routes."""

import warnings
from collections.abc import Iterable, Sequence

from cachetools import LRUCache

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.core.pool import Models
from tramai.core.protocols.provider import Provider
from tramai.engine.routes.names import NAME_A_MODEL, Names
from tramai.engine.routes.registry import ProviderRegistry
from tramai.engine.routes.route import Host, Policies, Route
from tramai.engine.routes.tenants import Tenants, check_takes_keys
from tramai.providers.vendors import PREFIXES, from_environment
from tramai.resilience.balancer import Balancer
from tramai.service.api_keys import ApiKeys
from tramai.service.settings import Settings

_MAX_ROUTES = 10_000  # model names may come from a program's own users


class Router:
    def __init__(self, source: Provider | ProviderRegistry, model: Models | None, policies: Policies) -> None:
        self._model, self._policies = model, policies
        self._routes: LRUCache[tuple[str, str], Route] = LRUCache(_MAX_ROUTES)
        self._pools: LRUCache[tuple[tuple[Route, float], ...], list[Route]] = LRUCache(_MAX_ROUTES)
        self._local_embedder: Host | None = None
        self._tenants = Tenants(policies)
        if isinstance(source, ProviderRegistry):
            providers = source.providers
            self._names = Names(PREFIXES if providers is None else tuple(providers), source.models)
        else:
            name = str(getattr(source, "name", type(source).__name__))
            providers, self._names = {name: source}, Names((), {}, only=name)
        self._hosts = {name: Host(name, provider, policies) for name, provider in (providers or {}).items()}

    @property
    def providers(self) -> list[Provider]:
        return [host.provider for host in list(self._hosts.values())]

    def resolve(
        self, settings: Settings, problems: list[str], keys: ApiKeys | None = None, *, embeds: bool = False
    ) -> tuple[Route, ...]:
        """With a tenant's `keys`, only the routes that those allow, each as its key reaches it."""
        routes: list[Route] = []
        try:
            wanted = self._names.wanted(settings.model or self._model, settings.provider)
        except ConfigurationError as error:
            wanted = []
            problems.append(str(error))
        for each in wanted:
            weights: dict[Route, float] = {}
            for (provider, model), weight in each.items() if isinstance(each, dict) else [(each, 1.0)]:
                try:
                    self._names.check_provider(provider)
                    if key := True if keys is None else keys.by_provider.get(provider):
                        host = self._embedding_host(provider) if embeds else self._host(provider)
                        weights[self._route(host, model, own_key=key is True)] = weight
                except ConfigurationError as error:
                    problems.append(str(error))
            routes += self._pool(weights) if isinstance(each, dict) else weights
        self._check_extra_body(settings.extra_body or (), problems)
        routes = list(dict.fromkeys(routes))
        try:
            return tuple(routes if keys is None else self._with_keys(routes, keys))
        except ConfigurationError as error:
            problems.append(str(error))
            return ()

    def provider_names(self, settings: Settings) -> list[str]:
        wanted = self._names.wanted(settings.model or self._model, settings.provider)
        return sorted({name for each in wanted for name, _ in (each if isinstance(each, dict) else [each])})

    def _check_extra_body(self, names: Iterable[str], problems: list[str]) -> None:
        known, only = self._names.providers, self._names.only
        for name in names:
            if only is None and name not in known:
                problems.append(f"extra_body names the unknown provider {name!r}. {suggest(name, known)}")
            elif only is not None and name not in (only, *PREFIXES):
                warnings.warn(
                    f"extra_body has the key {name!r}, which names no provider, so it is not sent. Put the "
                    f'fields under the provider\'s name, as in {{"{only}": {{...}}}}.',
                    stacklevel=3,
                )

    def _with_keys(self, routes: Sequence[Route], keys: ApiKeys) -> list[Route]:
        for name, key in keys.by_provider.items():
            if key is not True and name in self._hosts:
                check_takes_keys(self._hosts[name])
        keyed = []
        for route in routes:
            key = keys.by_provider[route.host.name]
            if key is True:
                keyed.append(route)
            else:
                own = self._tenants.route(route, key)
                keyed.append(own if route.pool is None else own.in_pool(route.pool, route.weight))
        return keyed

    def _pool(self, weights: dict[Route, float]) -> list[Route]:
        """Equal pools take their turns together, though each call may name its own."""
        key = tuple(weights.items())
        with STATE_LOCK:
            if (members := self._pools.get(key)) is None:
                balancer = Balancer()
                members = self._pools[key] = [route.in_pool(balancer, weight) for route, weight in key]
        return members

    def _host(self, name: str) -> Host:
        if name not in self._hosts:
            host = Host(name, from_environment(name), self._policies)
            self._hosts.setdefault(name, host)  # another thread may be first
        return self._hosts[name]

    def _embedding_host(self, name: str) -> Host:
        """The local provider's vectors come from another library than its replies."""
        from tramai.providers.local import LocalProvider
        from tramai.providers.local.embedder import LocalEmbedder

        if not isinstance((host := self._host(name)).provider, LocalProvider):
            return host
        if self._local_embedder is None:
            embedder = Host("local", LocalEmbedder(), self._policies)
            with STATE_LOCK:
                self._local_embedder = self._local_embedder or embedder
        return self._local_embedder

    def _route(self, host: Host, model: str, *, own_key: bool) -> Route:
        model = model or getattr(host.provider, "default_model", "default")
        if not model:
            raise ConfigurationError(f"No model is named for the provider {host.name!r}. {NAME_A_MODEL}")
        with STATE_LOCK:
            route = self._routes.get((host.name, model))
        if route is None:
            if own_key and (check := getattr(host.provider, "check", None)):
                check(model)
            with STATE_LOCK:
                route = self._routes.setdefault((host.name, model), Route(host, model, self._policies))
        return route
