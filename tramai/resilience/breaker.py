"""The circuit breaker of one route."""

from dataclasses import dataclass

from tramai.concurrency.forks import STATE_LOCK, Origin
from tramai.core.checks import check_number


@dataclass(frozen=True, slots=True, kw_only=True)
class CircuitBreaker:
    """When a route that keeps failing is skipped. Each route has a breaker of its own.

    Args:
        failure_threshold: How many calls in a row must exhaust the route for its breaker to open.
        open_duration: The seconds until one request probes it again.
        fail_fast: With every route open, whether to raise `CircuitOpenError` or to try them all the same.

    Raises:
        ConfigurationError: A number is out of range.
    """

    failure_threshold: int = 3
    open_duration: float = 30
    fail_fast: bool = True

    def __post_init__(self) -> None:
        check_number("failure_threshold", self.failure_threshold, whole=True)
        check_number("open_duration", self.open_duration, zero=True)


class Circuit:
    """Closed while `open_until` is `None`. Once that time has passed, one call may take the probe."""

    __slots__ = ("_failures", "_policy", "_probed_by", "open_until")

    def __init__(self, policy: CircuitBreaker | None) -> None:
        self._policy = policy
        self._failures = 0
        self._probed_by: Origin | None = None  # a forked child does not wait for its parent's probe
        self.open_until: float | None = None

    def is_open(self, now: float) -> bool:
        until, prober = self.open_until, self._probed_by
        return until is not None and (now < until or (prober is not None and prober.is_here))

    def take_probe(self, now: float) -> bool:
        with STATE_LOCK:
            if self.open_until is None or self.is_open(now):
                return False
            self._probed_by = Origin()
            return True

    def free_probe(self) -> None:
        self._probed_by = None

    def adopt(self, failures: int, open_until: float | None) -> None:
        """Take the state that other processes agree on."""
        with STATE_LOCK:
            self._failures, self.open_until = failures, open_until

    def succeeded(self) -> bool:
        """True if this closed the circuit."""
        if not self._failures and self.open_until is None:
            return False
        with STATE_LOCK:
            was_open = self.open_until is not None
            self._failures, self.open_until = 0, None
            return was_open

    def failed(self, now: float, *, probe: bool) -> bool:
        """Count a call that exhausted the route. True if this opened the circuit."""
        if self._policy is None:
            return False
        with STATE_LOCK:
            self._failures += 1
            is_closed = self.open_until is None
            opens = (self._failures >= self._policy.failure_threshold) if is_closed else probe
            if opens:
                self.open_until = now + self._policy.open_duration
            return opens
