"""The state of routes and rate limits, kept in Redis."""

from collections.abc import Callable

from tramai.redis.health import SharedHealth
from tramai.redis.link import Store
from tramai.redis.pace import SharedPace
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.health import Health
from tramai.resilience.pace import Pace
from tramai.resilience.state import RouteState


class RedisSharedState(Store, RouteState):
    """Breakers, `Retry-After` holds and rate limits for all engines with the same Redis and `prefix`.

    `url_or_client` is a URL or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster.
    While Redis is down, each engine goes on with its own state.
    """

    def __init__(self, url_or_client: object, *, prefix: str = "tramai") -> None:
        super().__init__(url_or_client, prefix, "shared state")

    def _health(self, key: str, policy: CircuitBreaker | None, clock: Callable[[], float]) -> Health:
        return SharedHealth(self._link, self._keys(key, "route"), policy, clock)

    def _pace(self, key: str, requests: int | None, tokens: int | None, clock: Callable[[], float]) -> Pace:
        return SharedPace(self._link, self._keys(key, "pace"), requests, tokens, clock)
