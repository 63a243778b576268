"""Notices when recent inputs are clearly not like the cases that a method was tuned on."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from tramai.concurrency.forks import STATE_LOCK

_WINDOW = 250  # calls
_FEWEST = 50
# A share is looked at after every call, so its excess must be both far beyond chance and worth telling.
_STANDARD_ERRORS = 3.5
_LEAST_EXCESS = 0.03


@dataclass(frozen=True, slots=True)
class Baseline:
    """Of the `cases` in tuning, how many were unlike the others, and how many the classifier answered."""

    cases: int
    unlike: int
    answered: int


class Drift(NamedTuple):
    """Shares of the last `calls`, beside those of the cases."""

    calls: int
    unlike: float
    expected_unlike: float
    coverage: float
    expected_coverage: float


class DriftMonitor:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._recent: deque[tuple[bool, bool]] = deque()
        self._unlike = self._answered = 0
        self._has_drifted = False

    def add(self, *, is_unlike: bool, is_answered: bool) -> Drift | None:
        """Count a call. Gives the figures when drift begins, and not again until it has recovered."""
        base = self._baseline
        with STATE_LOCK:
            self._recent.append((is_unlike, is_answered))
            was_unlike, was_answered = self._recent.popleft() if len(self._recent) > _WINDOW else (0, 0)
            unlike = self._unlike = self._unlike + is_unlike - was_unlike
            answered = self._answered = self._answered + is_answered - was_answered
            if (calls := len(self._recent)) < _FEWEST:
                return None
            excess = max(
                _excess(unlike, calls, base.unlike, base.cases),
                _excess(calls - answered, calls, base.cases - base.answered, base.cases),
            )
            begins = excess > 1 and not self._has_drifted
            # The gap between the two bounds keeps a share that hovers at one from being told again and again.
            self._has_drifted = excess > (0.25 if self._has_drifted else 1)
        if not begins:
            return None
        return Drift(
            calls, unlike / calls, base.unlike / base.cases, answered / calls, base.answered / base.cases
        )


def _excess(count: int, calls: int, usual: int, cases: int) -> float:
    """How far a share is above the usual one, where 1 is clearly so. Both are samples."""
    share = (usual + 2) / (cases + 4)  # never 0 or 1, which would have no variance
    error = math.sqrt(share * (1 - share) * (1 / calls + 1 / cases))
    return (count / calls - usual / cases) / (_STANDARD_ERRORS * error + _LEAST_EXCESS)
