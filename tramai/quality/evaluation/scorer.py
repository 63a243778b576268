"""Scores a method's calls, by its return type or by the user's function."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

from tramai.core.errors import ConfigurationError
from tramai.engine.output import Output
from tramai.quality.cases.checking import CheckedCase
from tramai.quality.cases.data import as_json, canonical, normal, plain
from tramai.quality.cases.running import Called
from tramai.quality.cases.scoring import NO_ANSWER, Mark, is_right, marks
from tramai.quality.cases.tables import Row
from tramai.quality.evaluation.outcomes import Outcome, Scored, count_fields


class Scorer:
    def __init__(self, output: Output, score: Callable[[Any, Any], float] | None) -> None:
        if score is not None and (not callable(score) or inspect.iscoroutinefunction(score)):
            raise ConfigurationError("score must be a plain function of (value, expected) that gives 0 to 1.")
        self._output, self._score = output, score

    def scored(self, case: CheckedCase, calls: Sequence[Called]) -> Scored:
        """`calls` has one for each repeat."""
        marked = [self._marks(case, each) for each in calls]
        scores = [self._of(case, *each) for each in zip(calls, marked, strict=True)]
        worst = scores.index(min(scores))
        value, error, report = calls[worst]
        return Scored(
            Outcome(case.given, value, math.fsum(scores) / len(scores), error, report),
            canonical(case.arguments),
            as_json(case.expected),
            count_fields(mark for each in marked for mark in each),
            [
                Mark(path, verdict, as_json(expected), as_json(answered))
                for path, verdict, expected, answered in marked[worst]
                if verdict != "right" and error is None
            ],
        )

    def trivial(self, cases: Sequence[CheckedCase]) -> float:
        """The score of always giving the commonest answer."""
        keys = [normal(canonical(each.expected)) for each in cases]
        commonest = cases[keys.index(Counter(keys).most_common(1)[0][0])]
        if self._score is not None and (value := self._typed(commonest)) is not NO_ANSWER:
            return math.fsum(self._by_function(self._score, value, each) for each in cases) / len(cases)
        answer = plain(commonest.expected)
        return sum(is_right(answer, each.expected) for each in cases) / len(cases)

    def _marks(self, case: CheckedCase, call: Called) -> list[Mark]:
        if self._score is not None:
            return []
        return marks(plain(call.value) if call.error is None else NO_ANSWER, case.expected)

    def _of(self, case: CheckedCase, call: Called, marked: Sequence[Mark]) -> float:
        if call.error is not None:
            return 0.0
        if self._score is not None:
            return self._by_function(self._score, call.value, case)
        return float(all(each.verdict == "right" for each in marked))

    def _by_function(self, score: Callable[[Any, Any], float], value: Any, case: CheckedCase) -> float:
        expected = case.given.expected
        if isinstance(case.given.arguments, Row):  # a file has only text and JSON, and no enums or dates
            typed = NO_ANSWER if isinstance(case.expected, dict) else self._typed(case)
            expected = case.expected if typed is NO_ANSWER else typed
        result: object = score(value, expected)
        if not isinstance(result, SupportsFloat) or not 0 <= float(result) <= 1:  # such as numpy's bool
            raise ConfigurationError(f"score must give a number from 0 to 1, and it gave {result!r}.")
        return float(result)

    def _typed(self, case: CheckedCase) -> Any:
        """The label as a value of the return type, or `NO_ANSWER` if it is not a whole one."""
        try:
            return self._output.validate(canonical(case.expected))
        except ValueError:
            return NO_ANSWER
