"""Means of scores, with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_TAIL = 0.025


@dataclass(frozen=True, slots=True)
class Estimate:
    """A measured share, with its 95% interval.

    Attributes:
        value: What was measured on the cases.
        low: The least that it may be on all calls like them.
        high: The most.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def share(total: float, count: int) -> Estimate:
    """The mean of `count` scores from 0 to 1 that add up to `total`, with its Clopper-Pearson interval.

    Scores between 0 and 1 vary less than whole ones with the same mean, so for them it errs on the wide side.
    """
    from scipy.special import betaincinv

    low = float(betaincinv(total, count - total + 1, _TAIL)) if total > 0 else 0.0
    high = float(betaincinv(total + 1, count - total, 1 - _TAIL)) if total < count else 1.0
    return Estimate(total / count if count else 0.0, low, high)


def paired_difference(differences: Sequence[float]) -> Estimate:
    """The mean of each case's difference in score, with Bonett and Price's interval.

    That adds one imagined win and one loss, so that a few cases that all agree do not look certain.
    Student's t stands in for the normal quantile, which is too bold at 20 cases.
    """
    from scipy.special import stdtrit

    count, total = len(differences), math.fsum(differences)
    value, centre = total / count, total / (count + 2)
    variance = (math.fsum(each * each for each in differences) + 2) / (count + 2) - centre**2
    margin = float(stdtrit(max(count - 1, 1), 1 - _TAIL)) * math.sqrt(variance / (count + 2))
    return Estimate(value, max(min(centre - margin, value), -1.0), min(max(centre + margin, value), 1.0))
