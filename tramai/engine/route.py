"""A provider and a model, with all that the engine knows about them."""

import asyncio
from collections.abc import Mapping
from typing import Any

from tramai.core.per_loop import PerLoop
from tramai.resilience.breaker import Circuit, CircuitBreaker
from tramai.resilience.hold import Hold
from tramai.resilience.prices import Price, Tariff


class Host:
    """A provider under its name in the engine, with the limits that its models share."""

    def __init__(self, name: str, provider: Any) -> None:
        self.name = name
        self.provider = provider
        self.vendor: str = getattr(provider, "name", name)
        self.prepare = getattr(provider, "prepare", None)
        self.schema_mode = getattr(provider, "schema_mode", None)
        self._max_concurrency: int = getattr(provider, "max_concurrency", 1000)
        self._slots: PerLoop[asyncio.Semaphore] = PerLoop()

    def slots(self) -> asyncio.Semaphore:
        return self._slots.get(lambda: asyncio.Semaphore(self._max_concurrency))


class Route:
    def __init__(
        self, host: Host, model: str, breaker: CircuitBreaker | None, prices: Mapping[str, Price]
    ) -> None:
        self.host = host
        self.model = model
        self.name = f"{host.name}:{model}"
        self.circuit = Circuit(breaker)
        self.hold = Hold()
        self.tariff = Tariff(self.name, host.vendor, model, prices)
