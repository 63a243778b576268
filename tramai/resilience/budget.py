"""Token limits of a single call."""

from dataclasses import dataclass

from tramai.core.checks import check_number


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenBudget:
    """Limits on the input plus output tokens of each call. A request's output limit is lowered to fit.

    Args:
        hard_per_attempt: The most for one request. Past it, the call raises `TokenBudgetExceededError`.
        hard_per_operation: Likewise for all of a call's retries, repairs and tool rounds together.
        soft_per_operation: Past this, observers are told, and the call goes on.

    Raises:
        ConfigurationError: A limit is not a whole number above 0.
    """

    hard_per_attempt: int | None = None
    hard_per_operation: int | None = None
    soft_per_operation: int | None = None

    def __post_init__(self) -> None:
        for name in ("hard_per_attempt", "hard_per_operation", "soft_per_operation"):
            check_number(name, getattr(self, name), whole=True, optional=True)


def tightest(budget: TokenBudget, used: int) -> tuple[str, int] | None:
    """The hard limit that leaves the next attempt least room, and that room."""
    attempt, operation = budget.hard_per_attempt, budget.hard_per_operation
    if operation is not None and (attempt is None or operation - used < attempt):
        return "hard_per_operation", operation - used
    return None if attempt is None else ("hard_per_attempt", attempt)
