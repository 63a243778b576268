"""The state that one path through a flow carries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tramai.flow.values import Json


@dataclass(slots=True)
class Branch:
    """`notes` and `session` are replaced and never changed, so a snapshot costs nothing."""

    prefix: str  # of its step ids
    notes: tuple[Json, ...]
    session: Mapping[str, Json]
    touched: set[str] = field(default_factory=set)  # session keys that it changed or removed
    visits: dict[str, int] = field(default_factory=dict)
    steps: int = 0

    def next_id(self, stage: str, fork: str = "") -> str:
        """The id that the next visit would have: here, or in a new branch with the prefix `fork`."""
        return f"{fork or self.prefix}{stage}#{self.visits.get(stage, 0) + 1}"

    def visit(self, stage: str) -> tuple[str, int]:
        """The id and the visit number of the next step."""
        visit = self.visits[stage] = self.visits.get(stage, 0) + 1
        return f"{self.prefix}{stage}#{visit}", visit

    def write(self, changed: Mapping[str, Json], removed: Iterable[str]) -> None:
        gone = set(removed)
        if changed or gone:
            self.session = {
                key: value for key, value in {**self.session, **changed}.items() if key not in gone
            }
            self.touched |= gone | changed.keys()

    def writes(self) -> tuple[dict[str, Json], list[str]]:
        keys = sorted(self.touched)
        return {k: self.session[k] for k in keys if k in self.session}, [
            k for k in keys if k not in self.session
        ]

    def fork(self, prefix: str) -> "Branch":
        return Branch(prefix, self.notes, self.session, set(), dict(self.visits), self.steps)

    def join(self, branches: Sequence["Branch"]) -> list[str]:
        """Merge `branches` in order. If two changed one key, merge no notes or writes, and give the keys."""
        seen: set[str] = set()
        conflicts: set[str] = set()
        for branch in branches:
            conflicts |= seen & branch.touched
            seen |= branch.touched
            self.steps = max(self.steps, branch.steps)
            for stage, visits in branch.visits.items():
                self.visits[stage] = max(self.visits.get(stage, 0), visits)
        if not conflicts:
            known = len(self.notes)
            self.notes += tuple(note for branch in branches for note in branch.notes[known:])
            writes = [branch.writes() for branch in branches]
            changed = {key: value for each, _ in writes for key, value in each.items()}
            self.write(changed, [key for _, removed in writes for key in removed])
        return sorted(conflicts)
