"""From the cases' vectors and labels to the learned tier, with what was found on the way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tramai.learned.drift import Baseline
from tramai.learned.index import Floats, Index, Ints, highest, unit
from tramai.quality.statistics import share
from tramai.quality.tuning.findings import Findings, Shortfall, Suspect
from tramai.quality.tuning.fitting import familiarity, fit, held_out
from tramai.quality.tuning.threshold import Ranking, cases_needed, fewest, lowest_threshold

_MOST_SUSPECTS = 10
_SUSPECT_MARGIN = 0.5


class Learning(NamedTuple):
    cases: Index
    baseline: Baseline
    findings: Findings
    sureness: Floats  # of each case with a vector: 0 if it would go on to the model, else its margin


def learn(
    embeddings: Sequence[Any], case_labels: Ints | None, labels: Sequence[Any], cases: int, findings: Findings
) -> Learning:
    """`cases` also counts those with no embedding. `case_labels` is `None` unless the type is a choice."""
    vectors = unit(embeddings)
    # On matrices this small, more threads spend more time waiting than working, and change the rounding.
    with threadpool_limits(1):
        nearest, least_similarity = familiarity(vectors)
        is_familiar = nearest >= least_similarity
        index, baseline = (
            Index(vectors, least_similarity, None, 1.0),
            Baseline(cases, cases - int(is_familiar.sum()), 0),
        )
        without_tier = Learning(index, baseline, findings, np.zeros(len(vectors)))
        if case_labels is None:
            return without_tier
        if len(np.unique(case_labels)) < 2:
            needed = 2 * fewest(findings.accuracy, 1 - findings.confidence)
            shortfall = Shortfall(
                "all of its cases have one label, so some must have another", _rounded(needed)
            )
            return without_tier._replace(findings=replace(findings, shortfall=shortfall))

        predicted, margins = held_out(vectors, case_labels, findings.seed)
        is_right = predicted == case_labels
        ranking = Ranking(margins[is_familiar], is_right[is_familiar])
        doubts = np.where(is_right, 0, margins)
        findings = replace(
            findings,
            classifier_alone=round(float(is_right.mean()), 4),
            curve=[
                (round(level.answered / cases, 4), round(level.right / level.answered, 4))
                for level in dict.fromkeys(map(ranking.level, ranking.counts()))
            ],
            suspects=[
                Suspect(place, labels[predicted[place]], round(float(doubts[place]), 4))
                for place in highest(doubts, _MOST_SUSPECTS)
                if doubts[place] >= _SUSPECT_MARGIN
            ],
        )
        if (level := lowest_threshold(ranking, findings.accuracy, findings.confidence)) is None:
            return without_tier._replace(
                findings=replace(findings, shortfall=_shortfall(ranking, cases, findings))
            )
        return Learning(
            replace(index, classifier=fit(vectors, case_labels), least_margin=level.margin),
            replace(baseline, answered=level.answered),
            replace(findings, coverage=share(level.answered, cases), right=level.right),
            np.where(is_familiar & (margins >= level.margin), margins, 0),
        )


def _shortfall(ranking: Ranking, cases: int, findings: Findings) -> Shortfall:
    surest = ranking.level(max(ranking.size // 2, 1))
    seen = f"the classifier was right on {surest.right} of its {surest.answered} surest cases"
    least = 2 * fewest(findings.accuracy, 1 - findings.confidence)
    if (needed := cases_needed(ranking, findings.accuracy, findings.confidence)) is None:
        more = max(2 * cases, least)
        if surest.right < findings.accuracy * surest.answered:  # the classifier itself must get better
            return Shortfall(f"{seen}, which is too small a share", _rounded(more))
    else:
        more = max(needed * cases // ranking.size - cases, cases // 4)
    return Shortfall(f"{seen}, and those are too few to rule out luck", _rounded(more))


def _rounded(count: int) -> int:
    return max(int(float(f"{count:.2g}")), 10)
