"""What an evaluation keeps of each case, and what that adds up to for each field."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tramai.core.cases import Case
from tramai.core.results import CallReport
from tramai.quality.cases.scoring import Mark
from tramai.quality.statistics import Estimate, share


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one case went. With repeats, `score` is their mean, and the rest is from the worst of them.

    Attributes:
        case: The case, as it was given.
        value: The method's answer, or `None` if it gave none. In a loaded evaluation it is JSON data.
        score: From 0 to 1.
        error: Why there was no answer.
        report: The call's report.
    """

    case: Case
    value: Any
    score: float
    error: Exception | None
    report: CallReport


@dataclass(frozen=True, slots=True)
class FieldScore:
    """How one field did, over the cases that give it.

    Attributes:
        score: The share of its values that were right. Each case has the same weight.
        invented: The count of values where `None`, or no such item, was expected.
        missed: The count of expected values that were `None` or not there.
    """

    score: Estimate
    invented: int
    missed: int


class FieldCount(NamedTuple):
    """The marks of one field in one case."""

    right: int
    total: int
    invented: int
    missed: int


class Scored(NamedTuple):
    outcome: Outcome
    key: str  # the arguments as canonical JSON, by which two evaluations are paired
    expected: Any  # JSON data
    fields: Mapping[str, FieldCount]
    faults: Sequence[Mark]  # of the answer in `outcome`, with JSON data


def count_fields(marks: Iterable[Mark]) -> dict[str, FieldCount]:
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for mark in marks:
        if mark.path:
            verdicts[mark.path][mark.verdict] += 1
    return {
        path: FieldCount(each["right"], each.total(), each["invented"], each["missed"])
        for path, each in verdicts.items()
    }


def field_scores(rows: Iterable[Scored]) -> dict[str, FieldScore]:
    counts = defaultdict(list)
    for row in rows:
        for path, count in row.fields.items():
            counts[path].append(count)
    return {
        path: FieldScore(
            share(math.fsum(each.right / each.total for each in cases), len(cases)),
            sum(each.invented for each in cases),
            sum(each.missed for each in cases),
        )
        for path, cases in counts.items()
    }
