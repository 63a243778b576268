"""The data of an evaluation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tramai.core.usage import Usage
from tramai.quality.evaluation.outcomes import FieldScore, Scored, field_scores
from tramai.quality.statistics import Estimate, share


@dataclass(frozen=True, repr=False)
class Measurement:
    method: str
    setup: str  # what tells it from other evaluations of the method, such as its model
    rows: Sequence[Scored]
    held: frozenset[str]  # the keys of the cases that a tuning holds, which were left out
    left_out: int
    repeats: int
    trivial: float
    usage: Usage
    cost: float | None
    latency: float

    @cached_property
    def score(self) -> Estimate:
        return share(math.fsum(row.outcome.score for row in self.rows), len(self.rows))

    @cached_property
    def fields(self) -> dict[str, FieldScore]:
        return field_scores(self.rows)

    @property
    def cost_per_call(self) -> float | None:
        return None if self.cost is None else self.cost / (len(self.rows) * self.repeats)

    @property
    def by_model(self) -> int:
        """How many of the labels a model made."""
        return sum(row.outcome.case.by_model for row in self.rows)
