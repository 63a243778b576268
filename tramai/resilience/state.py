"""Where the state of routes and rate limits is kept."""

from collections.abc import Callable

from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.health import Health
from tramai.resilience.rate_limiter import RateLimiter


class RouteState:
    """Keeps the state in one engine, unless a subclass shares it.

    `key` names the same route, or provider, in every process.
    """

    def _health(self, key: str, policy: CircuitBreaker | None, clock: Callable[[], float]) -> Health:
        return Health(policy, clock)

    def _rate_limiter(
        self, key: str, requests: int | None, tokens: int | None, clock: Callable[[], float]
    ) -> RateLimiter:
        return RateLimiter(requests, tokens, clock)
