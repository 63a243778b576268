"""From the `model` and `provider` settings to routes."""

import warnings
from collections.abc import Iterator, Sequence

from cachetools import LRUCache

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.core.pool import Models, Pool, as_list
from tramai.core.protocols.provider import Provider
from tramai.engine.routes.registry import ProviderRegistry
from tramai.engine.routes.route import Host, Policies, Route
from tramai.providers import LocalProvider
from tramai.providers.vendors import PREFIXES, from_environment
from tramai.resilience.balancer import Balancer
from tramai.service.settings import Settings

_MAX_ROUTES = 10_000  # model names may come from a program's own users
_NAME_A_MODEL = 'Pass model="provider:model" to the engine, to @ai_service or to @operation.'

_Name = tuple[str, str]  # of a provider and a model; an empty model is the provider's default
_Wanted = _Name | dict[_Name, float]  # a route, or a pool's weights


class Router:
    def __init__(self, source: Provider | ProviderRegistry, model: Models | None, policies: Policies) -> None:
        self._model, self._policies = model, policies
        self._routes: LRUCache[tuple[str, str], Route] = LRUCache(_MAX_ROUTES)
        self._pools: LRUCache[tuple[tuple[Route, float], ...], list[Route]] = LRUCache(_MAX_ROUTES)
        self._only: Host | None = None
        if not isinstance(source, ProviderRegistry):
            self._only = Host(getattr(source, "name", type(source).__name__), source, policies)
            source = ProviderRegistry({})
        self._aliases = source.models
        self._hosts = {
            name: Host(name, provider, policies) for name, provider in (source.providers or {}).items()
        }
        self._names = (*PREFIXES, "local") if source.providers is None else tuple(source.providers)

    @property
    def providers(self) -> list[Provider]:
        return [host.provider for host in ([self._only] if self._only else list(self._hosts.values()))]

    def resolve(self, settings: Settings, problems: list[str]) -> tuple[Route, ...]:
        routes: list[Route] = []
        try:
            wanted = list(self._wanted(settings.model or self._model, settings.provider))
        except ConfigurationError as error:
            wanted = []
            problems.append(str(error))
        for each in wanted:
            weights: dict[Route, float] = {}
            for (provider, model), weight in each.items() if isinstance(each, dict) else [(each, 1.0)]:
                try:
                    weights[self._route(self._only or self._host(provider), model)] = weight
                except ConfigurationError as error:
                    problems.append(str(error))
            routes += self._pool(weights) if isinstance(each, dict) else weights
        for name in settings.extra_body or ():
            if self._only is None and name not in self._names:
                problems.append(
                    f"extra_body names the unknown provider {name!r}. {suggest(name, self._names)}"
                )
            elif self._only is not None and name not in (self._only.name, *PREFIXES, "local"):
                warnings.warn(
                    f"extra_body has the key {name!r}, which names no provider, so it is not sent. Put the "
                    f'fields under the provider\'s name, as in {{"{self._only.name}": {{...}}}}.',
                    stacklevel=2,
                )
        return tuple(dict.fromkeys(routes))

    def _wanted(self, model: Models | None, provider: str | None) -> Iterator[_Wanted]:
        names = ("",) if model is None else as_list(model)
        if provider is not None:
            if len(names) > 1 or not isinstance(names[0], str):
                raise ConfigurationError(
                    "`provider` takes one model, with no fallback. Drop it, or name one model."
                )
            yield provider, names[0]
        elif self._only or model is not None:
            yield from self._expand(names, ())
        elif "local" in self._names:
            yield "local", ""
        else:
            raise ConfigurationError(f"No model is named. {_NAME_A_MODEL}")

    def _expand(self, names: Sequence[str | Pool], within: tuple[str, ...]) -> Iterator[_Wanted]:
        for name in names:
            if isinstance(name, Pool):
                yield self._weights(name, within)
                continue
            provider, colon, model = name.partition(":")
            if self._only:
                yield "", name
            elif name in self._aliases and name not in within:
                yield from self._expand(as_list(self._aliases[name]), (*within, name))
            elif colon or name == "local":
                yield provider, model
            elif name in within:
                raise ConfigurationError(
                    f"The alias {name!r} leads back to itself. End it at a provider:model."
                )
            else:
                aliases = f" {suggest(name, self._aliases)}" if self._aliases else ""
                raise ConfigurationError(
                    f'The model {name!r} is no alias and names no provider. Write "provider:{name}", '
                    f"where the provider is one of: {', '.join(self._names)}.{aliases}"
                )

    def _weights(self, pool: Pool, within: tuple[str, ...]) -> dict[_Name, float]:
        weights: dict[_Name, float] = {}
        for member, weight in pool._members:
            name, *more = self._expand([member], within)
            if more or isinstance(name, dict):
                raise ConfigurationError(
                    f"A member of a pool is one route, but the alias {member!r} stands for several. "
                    "Name them in the pool, or put the alias after it as a fallback."
                )
            weights[name] = weights.get(name, 0) + weight
        return weights

    def _pool(self, weights: dict[Route, float]) -> list[Route]:
        """Equal pools take their turns together, though each call may name its own."""
        key = tuple(weights.items())
        with STATE_LOCK:
            if (members := self._pools.get(key)) is None:
                balancer = Balancer()
                members = self._pools[key] = [route.in_pool(balancer, weight) for route, weight in key]
        return members

    def _host(self, name: str) -> Host:
        if name not in self._names:
            raise ConfigurationError(f"There is no provider {name!r}. {suggest(name, self._names)}")
        if name not in self._hosts:
            provider = LocalProvider() if name == "local" else from_environment(name)
            self._hosts.setdefault(name, Host(name, provider, self._policies))  # another thread may be first
        return self._hosts[name]

    def _route(self, host: Host, model: str) -> Route:
        model = model or getattr(host.provider, "default_model", "default")
        if not model:
            raise ConfigurationError(f"No model is named for the provider {host.name!r}. {_NAME_A_MODEL}")
        with STATE_LOCK:
            route = self._routes.get((host.name, model))
        if route is None:
            if check := getattr(host.provider, "check", None):
                check(model)
            with STATE_LOCK:
                route = self._routes.setdefault((host.name, model), Route(host, model, self._policies))
        return route
