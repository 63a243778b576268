"""A provider and a model, with all that the engine knows about them."""

import asyncio
import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from tramai.concurrency.per_loop import PerLoop
from tramai.core.protocols.provider import MAX_CONCURRENCY
from tramai.resilience.balancer import Balancer
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.hedge_budget import HedgeBudget
from tramai.resilience.load import Headroom, Latency
from tramai.resilience.prices import Price, Tariff
from tramai.resilience.rate_limiter import RateLimiter
from tramai.resilience.state import RouteState


class Policies(NamedTuple):
    """What the engine gives each of its routes."""

    breaker: CircuitBreaker | None
    prices: Mapping[str, Price]
    state: RouteState
    clock: Callable[[], float]


class Host:
    """A provider under its name in the engine, with the limits that its models share."""

    def __init__(self, name: str, provider: Any, policies: Policies) -> None:
        self.name = name
        self.provider = provider
        self.vendor: str = getattr(provider, "name", name)
        kind = type(provider)
        place = getattr(provider, "endpoint", None) or f"{kind.__module__}.{kind.__qualname__}"
        self.key = f"{name} {place}"  # part of cache keys, and of the keys of shared state
        self.prepare = getattr(provider, "prepare", None)
        self.schema_mode = getattr(provider, "schema_mode", None)
        self.lacks_own_key: bool = getattr(provider, "_lacks_own_key", False) is True
        self.rate_limiter = self._new_rate_limiter(policies)
        self._max_concurrency: int = getattr(provider, "max_concurrency", MAX_CONCURRENCY)
        self._slots: PerLoop[asyncio.Semaphore] = PerLoop()
        self.shared: Host | None = None  # the operator's, if this one is a tenant's
        self.has_been_full = False  # until then, a pool need not look at the slots

    def with_provider(self, provider: Any, digest: str, policies: Policies) -> "Host":
        """This host under the tenant's key with that `digest`: the same slots, but its own rate limits."""
        own = copy.copy(self)
        own.provider, own.key, own.lacks_own_key = provider, f"{self.key} key:{digest}", False
        own.shared, own.rate_limiter = self, own._new_rate_limiter(policies)
        return own

    def _new_rate_limiter(self, policies: Policies) -> RateLimiter | None:
        requests = getattr(self.provider, "requests_per_minute", None)
        tokens = getattr(self.provider, "tokens_per_minute", None)
        if not requests and not tokens:
            return None
        return policies.state._rate_limiter(self.key, requests, tokens, policies.clock)

    def slots(self) -> asyncio.Semaphore:
        return self._slots.get(lambda: asyncio.Semaphore(self._max_concurrency))


class Route:
    """In a list of routes, the members of a pool stand side by side, each with the same `pool`."""

    pool: Balancer | None = None
    weight = 1.0

    def __init__(self, host: Host, model: str, policies: Policies) -> None:
        self.host = host
        self.model = model
        self.name = f"{host.name}:{model}"
        self.key = f"{host.key} {model}"
        self.health = policies.state._health(self.key, policies.breaker, policies.clock)
        self.circuit, self.hold = self.health.circuit, self.health.hold
        self.tariff = Tariff(self.name, host.vendor, model, policies.prices)
        self.latency, self.headroom, self.hedges = Latency(), Headroom(), HedgeBudget()

    def on_host(self, host: Host, policies: Policies) -> "Route":
        """This route under a tenant's key. Its latency and its budget for hedges stay shared."""
        own = Route(host, self.model, policies)
        own.tariff, own.latency, own.hedges = self.tariff, self.latency, self.hedges
        return own

    def in_pool(self, pool: Balancer, weight: float) -> "Route":
        """This route as a member. Its state stays shared with every other use of the route."""
        member = copy.copy(self)
        member.pool, member.weight = pool, weight
        return member

    def is_well(self, now: float) -> bool:
        return not self.circuit.is_open(now) and self.hold.until <= now

    @property
    def may_be_unwell(self) -> bool:
        """False on the usual path, where there is no hold or breaker to look at."""
        return self.health.shared or bool(self.hold.until) or self.circuit.open_until is not None


def cache_names(routes: Sequence[Route]) -> list[str | list[str]]:
    """What a cache key says of `routes`. A pool is its members, whatever their order and weights."""
    names: list[str | list[str]] = []
    for pool, group in groupby(routes, lambda route: route.pool):
        keys = [route.key for route in group]
        names += keys if pool is None else [sorted(keys)]
    return names
