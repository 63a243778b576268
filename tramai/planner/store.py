"""Plans and their scores. No material and no result is kept here, only remarks on them."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from tramai.concurrency.forks import STATE_LOCK
from tramai.planner.plan import Plan
from tramai.planner.strategy import PlanRecord
from tramai.planner.task import Origin


@dataclass(frozen=True, slots=True)
class Assignment:
    """The plan that a run was given, and in the end its score."""

    template: str
    plan: Plan
    origin: Origin
    score: float | None = None


Remarks = list[dict[str, str]]


class PlanStore(ABC):
    """Only the planner calls these. `run` and `template` hold the namespace already."""

    @abstractmethod
    def _find(self, run: str) -> Assignment | None: ...

    @abstractmethod
    def _assign(self, run: str, assignment: Assignment) -> Assignment:
        """Keep it unless the run has one, and give the one that stands."""

    @abstractmethod
    def _score(self, run: str, score: float, overwrite: bool) -> float | None:
        """Give the score that stands, or `None` for an unknown run."""

    @abstractmethod
    def _remark(self, run: str, remarks: Remarks) -> None: ...

    @abstractmethod
    def _remarks(self, template: str, plan: Plan, runs: int) -> list[Remarks]:
        """Those of the plan's latest `runs` runs that have any, the newest first."""

    @abstractmethod
    def _history(self, template: str) -> list[PlanRecord]:
        """The plans that have a score, the best first."""

    @abstractmethod
    def _delete(self, template: str, plan: Plan | None) -> None: ...


def ranked(records: Iterable[tuple[Plan, int, float]]) -> list[PlanRecord]:
    # Rounded, so that a mean that is on a threshold is not just under it.
    made = [PlanRecord(plan, runs, round(mean, 9)) for plan, runs, mean in records]
    return sorted(made, key=lambda record: (-record.mean_score, -record.runs))


class InMemoryPlanStore(PlanStore):
    _runs_inline = True

    def __init__(self) -> None:
        self._runs: dict[str, Assignment] = {}
        self._scores: dict[str, dict[Plan, dict[str, float]]] = {}  # by template, plan and run
        self._said: dict[str, Remarks] = {}  # by run

    def _find(self, run: str) -> Assignment | None:
        return self._runs.get(run)

    def _assign(self, run: str, assignment: Assignment) -> Assignment:
        return self._runs.setdefault(run, assignment)

    def _score(self, run: str, score: float, overwrite: bool) -> float | None:
        with STATE_LOCK:
            if (found := self._runs.get(run)) is None:
                return None
            if overwrite or found.score is None:
                self._runs[run] = replace(found, score=score)
                self._scores.setdefault(found.template, {}).setdefault(found.plan, {})[run] = score
            return self._runs[run].score

    def _remark(self, run: str, remarks: Remarks) -> None:
        with STATE_LOCK:
            if run in self._runs:
                self._said[run] = remarks

    def _remarks(self, template: str, plan: Plan, runs: int) -> list[Remarks]:
        with STATE_LOCK:
            scored = reversed(self._scores.get(template, {}).get(plan, {}))
            return list(islice((self._said[run] for run in scored if run in self._said), runs))

    def _history(self, template: str) -> list[PlanRecord]:
        with STATE_LOCK:
            plans = self._scores.get(template, {})
            return ranked((plan, len(runs), statistics.fmean(runs.values())) for plan, runs in plans.items())

    def _delete(self, template: str, plan: Plan | None) -> None:
        with STATE_LOCK:
            for run, found in list(self._runs.items()):
                if found.template == template and plan in (None, found.plan):
                    del self._runs[run]
                    self._said.pop(run, None)
                    self._scores.get(template, {}).pop(found.plan, None)
