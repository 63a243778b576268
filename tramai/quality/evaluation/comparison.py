"""Two evaluations on the same cases, compared case by case."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tramai.core.errors import ConfigurationError
from tramai.quality.cases.data import canonical
from tramai.quality.evaluation.measurement import Measurement
from tramai.quality.evaluation.outcomes import Scored
from tramai.quality.statistics import Estimate, paired_difference


@dataclass(frozen=True)
class Comparison:
    """How an evaluation did against another. `str()` says it in one line.

    Attributes:
        difference: This one's score less the other's, with a 95% interval.
        wins: The count of cases on which this one scored higher.
        losses: The count on which it scored lower.
        cost_ratio: This one's cost for a call over the other's, or `None` if that is unknown.
    """

    difference: Estimate
    wins: int
    losses: int
    cost_ratio: float | None = field(default=None, compare=False)

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"]:
        """It is "unclear" exactly when `difference` includes 0."""
        return "better" if self.difference.low > 0 else "worse" if self.difference.high < 0 else "unclear"

    def __str__(self) -> str:
        value, low, high = (100 * getattr(self.difference, name) for name in ("value", "low", "high"))
        text = {
            "better": f"better by {value:.1f} points ({low:.1f} to {high:.1f})",
            "worse": f"worse by {-value:.1f} points ({-high:.1f} to {-low:.1f})",
            "unclear": f"unclear: {value:+.1f} points ({low:+.1f} to {high:+.1f})",
        }[self.verdict]
        if (ratio := self.cost_ratio) is None:
            return text
        return f"{text}, at {ratio:{'.2g' if ratio < 10 else ',.0f'}} times the cost"


def compare(ours: Measurement, theirs: Measurement) -> Comparison:
    differences = [mine.outcome.score - other.outcome.score for mine, other in paired(ours, theirs)]
    cost, other_cost = ours.cost_per_call, theirs.cost_per_call
    return Comparison(
        paired_difference(differences),
        sum(each > 0 for each in differences),
        sum(each < 0 for each in differences),
        cost / other_cost if cost is not None and other_cost else None,
    )


def paired(ours: Measurement, theirs: Measurement) -> list[tuple[Scored, Scored]]:
    held = ours.held | theirs.held
    mine, others = _by_arguments(ours, held), _by_arguments(theirs, held)
    if unpaired := mine.keys() ^ others.keys():
        raise ConfigurationError(
            f"The two evaluations have different cases: {len(mine.keys() - others.keys())} are only in this "
            f"one, and {len(others.keys() - mine.keys())} only in the other, as is {min(unpaired)[0][:200]}. "
            "Evaluate both on the same cases."
        )
    if not mine:
        raise ConfigurationError("The two evaluations have no case in common that no tuning holds.")
    return [(row, others[key]) for key, row in mine.items()]


def _by_arguments(measurement: Measurement, held: frozenset[str]) -> dict[tuple[str, int], Scored]:
    """Cases with the same arguments are numbered in the order of their labels, not of their list."""
    rows, seen = [row for row in measurement.rows if row.key not in held], Counter[str]()
    copies = Counter(row.key for row in rows)
    numbered = {}
    for row in sorted(rows, key=lambda row: canonical(row.expected) if copies[row.key] > 1 else ""):
        seen[row.key] += 1
        numbered[row.key, seen[row.key]] = row
    return numbered
