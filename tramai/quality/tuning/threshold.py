"""Finds the lowest margin at which the promised accuracy can be shown.

Thresholds are tested from the strictest down, and testing stops at the first that fails, so the chance of
passing a bad one does not grow with their number (fixed-sequence testing). The sequence begins with the
surest half of the cases, since fewer could not outweigh one wrong label. With many cases it may also begin at
a quarter and an eighth. Each beginning has a part of the allowed risk, and hands that on while its tests pass
(Wiens's fallback procedure).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from tramai.learned.index import Floats

_STEPS = 100
_EARLY_STARTS = (1 / 8, 1 / 4)
_EARLY_RISK = 0.15  # the part that each of them has


class Level(NamedTuple):
    """A threshold, with the count of cases that reach it and of those that were right."""

    margin: float
    answered: int
    right: int


class Ranking:
    """Held-out predictions, the surest first."""

    def __init__(self, margins: Floats, is_right: NDArray[np.bool_]) -> None:
        order = np.argsort(-margins, kind="stable")
        self._negated, self._right = -margins[order], np.cumsum(is_right[order])
        self.size = len(order)

    def level(self, count: int) -> Level:
        """That of the surest `count`, with any that tie with the last of them."""
        answered = int(np.searchsorted(self._negated, self._negated[count - 1], side="right"))
        return Level(-float(self._negated[count - 1]), answered, int(self._right[answered - 1]))

    def counts(self) -> list[int]:
        return sorted({math.ceil(self.size * step / _STEPS) for step in range(1, _STEPS + 1)})


def lowest_threshold(ranking: Ranking, accuracy: float, confidence: float) -> Level | None:
    starts = _starts(ranking.size, accuracy, 1 - confidence)
    passed, risk = None, 0.0
    for count in sorted({*ranking.counts(), *starts}):
        if risk := risk + starts.get(count, 0.0):
            level = ranking.level(count)
            if level.margin > 0 and _chance(level.answered, level.answered - level.right, accuracy) <= risk:
                passed = level
            else:
                risk = 0.0
    return passed


def cases_needed(ranking: Ranking, accuracy: float, confidence: float) -> int | None:
    """About how many ranked cases would pass, if the surest half stayed as right. `None` if none would."""
    surest = ranking.level(max(ranking.size // 2, 1))
    wrong, count = 1 - surest.right / surest.answered, fewest(accuracy, 1 - confidence)
    while wrong < 1 - accuracy and count < 50 * max(ranking.size, 100):
        if _chance(count, math.ceil(wrong * count), accuracy) <= (1 - confidence) / 2:
            return 2 * count
        count = math.ceil(count * 1.1)
    return None


def fewest(accuracy: float, risk: float) -> int:
    """The cases that a test needs even if all of them are right."""
    return math.ceil(math.log(risk) / math.log(accuracy))


def _starts(size: int, accuracy: float, risk: float) -> dict[int, float]:
    """By the count of cases where testing may begin, its risk. No outcome has a say in them."""
    enough = 2 * fewest(accuracy, risk * _EARLY_RISK)
    starts = {int(size * part): risk * _EARLY_RISK for part in _EARLY_STARTS if size * part >= enough}
    rest = risk - sum(starts.values())
    return starts | {min(max(size // 2, fewest(accuracy, rest)), size): rest}


def _chance(answered: int, wrong: int, accuracy: float) -> float:
    """Of so few wrong answers, if only `accuracy` of all were right."""
    return float(bdtr(wrong, answered, 1 - accuracy))
