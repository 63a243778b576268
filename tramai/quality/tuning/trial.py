"""Finds out whether the nearest cases, as examples, make the model's answers better."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from scipy.special import bdtr

from tramai.core.usage import total_cost
from tramai.engine.service_method import ServiceMethod
from tramai.quality.cases.checking import CheckedCase
from tramai.quality.cases.data import normal, plain
from tramai.quality.cases.running import Called, run_cases
from tramai.quality.cases.scoring import marks
from tramai.quality.tuning.findings import Trial

_FIRST_ROUND = 25  # cases; each later round doubles the total
_CONCURRENCY = 32
_CLEAR = 0.005  # a chance so small that further cases would only cost money
_LIKELY = 0.1
_EMPTY: tuple[object, ...] = (None, [])


def run_trial(without: ServiceMethod, with_examples: ServiceMethod, cases: Sequence[CheckedCase]) -> Trial:
    """Asks both forms of the method about `cases`, until a sign test is clear or they run out."""
    is_text = without.binding.output.type is str
    scores: tuple[list[float], list[float]] = [], []
    costs: list[float | None] = []
    while part := cases[len(scores[0]) : max(2 * len(scores[0]), _FIRST_ROUND)]:
        for method, found in zip((without, with_examples), scores, strict=True):
            calls = run_cases(method, part, purpose="tune", concurrency=_CONCURRENCY)
            found += (_score(call, case.expected, is_text) for call, case in zip(calls, part, strict=True))
            costs += (call.report.cost for call in calls)
        wins, losses = (sum(a > b for a, b in zip(*pair, strict=True)) for pair in (scores[::-1], scores))
        if min(_chance(wins, losses), _chance(losses, wins)) <= _CLEAR:
            break
    before, after = (round(sum(each) / len(each), 4) for each in scores)
    helps = after > before and _chance(wins, losses) <= _LIKELY
    return Trial(len(scores[0]), before, after, helps, total_cost(costs))


def _chance(wins: int, losses: int) -> float:
    """Of at least so many wins, if examples made no difference."""
    return float(bdtr(losses, wins + losses, 0.5)) if wins else 1.0


def _score(call: Called, expected: Any, is_text: bool) -> float:
    """With part marks, as they show a difference in fewer cases: F1 over filled fields, or over words."""
    if call.error is not None:
        return 0.0
    if is_text:
        given, wanted = (Counter(normal(each).split()) for each in (call.value, expected))
        return 2 * (given & wanted).total() / max(given.total() + wanted.total(), 1)
    # Fields that are rightly empty do not count, or a model that fills in nothing would score well.
    found = marks(plain(call.value), expected)
    count = Counter(each.verdict for each in found if each.verdict != "right" or each.expected not in _EMPTY)
    filled = 2 * (count["right"] + count["wrong"]) + count["invented"] + count["missed"]
    return 2 * count["right"] / filled if filled else 1.0
