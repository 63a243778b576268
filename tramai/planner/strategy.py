"""Whether to plan anew, refine a plan or reuse one."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError
from tramai.planner.plan import Plan
from tramai.planner.task import Origin

BEST_SCORE = 10


@dataclass(frozen=True, slots=True)
class PlanRecord:
    """A plan of a template, with the number and the mean of its runs' scores."""

    plan: Plan
    runs: int
    mean_score: float


@dataclass(frozen=True, slots=True)
class Advice:
    origin: Origin
    plan: Plan | None = None


class Strategy(Protocol):
    def advise(self, history: list[PlanRecord], /) -> Any | Awaitable[Any]:
        """An object with `origin`, and with the `plan` to refine or reuse."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ThresholdStrategy:
    """Chooses between planning anew, refining and reusing, by the mean score of a template's best plan.

    Args:
        refine_at: From this score on, the best plan is the starting point of a new one.
        reuse_at: From this score on, it is used as it is, with no planning call.
        min_runs: Until a template has this many runs, each is planned anew.

    Raises:
        ConfigurationError: A score is outside 0 to 10, or `refine_at` is above `reuse_at`.
    """

    refine_at: float = 8.5
    reuse_at: float = 9.5
    min_runs: int = 3

    def __post_init__(self) -> None:
        check_score("refine_at", self.refine_at)
        check_score("reuse_at", self.reuse_at)
        check_number("min_runs", self.min_runs, whole=True, zero=True)
        if self.refine_at > self.reuse_at:
            raise ConfigurationError(
                f"refine_at ({self.refine_at}) must not be above reuse_at ({self.reuse_at})."
            )

    def advise(self, history: Sequence[PlanRecord]) -> Advice:
        """What to do for the next run, given the `history` of a template's plans."""
        if not history or sum(record.runs for record in history) < self.min_runs:
            return Advice("new")
        best = max(history, key=lambda record: (record.mean_score, record.runs))
        if best.mean_score < self.refine_at:
            return Advice("new")
        return Advice("reused" if best.mean_score >= self.reuse_at else "refined", best.plan)


def check_score(name: str, score: Any) -> float:
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= BEST_SCORE:
        raise ConfigurationError(f"{name} must be a number from 0 to {BEST_SCORE}, not {score!r}.")
    return float(score)
