"""The state of routes and rate limits, kept in Redis."""

from collections.abc import Callable

from tramai.redis.health import SharedHealth
from tramai.redis.rate_limiter import SharedRateLimiter
from tramai.redis.scripts import OptionalStore
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.health import Health
from tramai.resilience.rate_limiter import RateLimiter
from tramai.resilience.state import RouteState


class RedisSharedState(OptionalStore, RouteState):
    """Breakers, `Retry-After` holds and rate limits for all engines with the same Redis and `prefix`.

    `url_or_client` is a URL or a redis-py client: plain or asyncio, standalone, Sentinel or Cluster.
    While Redis is down, each engine goes on with its own state.
    """

    _purpose = "shared state"

    def _health(self, key: str, policy: CircuitBreaker | None, clock: Callable[[], float]) -> Health:
        return SharedHealth(self._scripts, self._keys(key, "route"), policy, clock)

    def _rate_limiter(
        self, key: str, requests: int | None, tokens: int | None, clock: Callable[[], float]
    ) -> RateLimiter:
        return SharedRateLimiter(self._scripts, self._keys(key, "pace"), requests, tokens, clock)
