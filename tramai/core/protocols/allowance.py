"""What the engine asks of an allowance, wherever its counts are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Claim:
    """The most that one request can spend. Costs are US dollars."""

    input_tokens: int
    output_tokens: int
    input_cost: float = 0.0
    cost_per_output_token: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float:
        return self.input_cost + self.output_tokens * self.cost_per_output_token


class BaseAllowance(ABC):
    """The engine's side of an allowance. Only the engine calls these members."""

    _limits_cost: bool
    # Allowances are always reserved in this order, so two calls never wait for each other.
    _order: str

    @abstractmethod
    async def _reserve(self, claim: Claim, on_wait: Callable[[], None] | None) -> tuple[Claim, object] | None:
        """Hold `claim`, with fewer output tokens if less is left. Gives what is held, and a receipt.

        If others have reserved the room, it calls `on_wait` and waits. With no `on_wait`, it gives `None`.
        """

    @abstractmethod
    async def _settle(self, receipt: object, tokens: int, cost: float) -> None:
        """Free a reservation, and charge what was spent."""
