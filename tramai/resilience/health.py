"""What is known of a route's state. A subclass can keep it in step with other processes."""

from collections.abc import Callable

from tramai.resilience.breaker import Circuit, CircuitBreaker
from tramai.resilience.hold import Hold

# Emits an engine event for the current call: `tell(name, **attributes)`.
Tell = Callable[..., None]


class Health:
    """The engine reads `circuit` and `hold` directly, and changes them only through these methods."""

    shared = False  # whether other processes change them too

    def __init__(self, policy: CircuitBreaker | None, clock: Callable[[], float]) -> None:
        self.circuit = Circuit(policy)
        self.hold = Hold()
        self._clock = clock

    async def refresh(self, tell: Tell) -> None:
        """Bring `circuit` and `hold` up to date before an attempt. In one process they always are."""

    async def recheck(self, tell: Tell) -> None:
        """As `refresh`, after a step that may have waited."""

    async def take_probe(self, tell: Tell) -> bool:
        """Ask for the probe of a circuit that is due one. After a no, the circuit is open or closed."""
        return self.circuit.take_probe(self._clock())

    async def free_probe(self, tell: Tell) -> None:
        self.circuit.free_probe()

    async def held(self, hint: float, cap: float, tell: Tell) -> None:
        self.hold.extend(self._clock(), hint, cap)

    async def succeeded(self, sent_at: float, tell: Tell) -> bool:
        """True if this closed the circuit."""
        if self.hold.until:
            self.hold.lift(sent_at)
        return self.circuit.succeeded()

    async def failed(self, probe: bool, tell: Tell) -> bool:
        """True if this opened the circuit."""
        return self.circuit.failed(self._clock(), probe=probe)
