"""What was found in making a tuning. It is stored for people to read, and no call depends on it."""

from dataclasses import dataclass, field
from typing import Any

from tramai.quality.statistics import Estimate


@dataclass(frozen=True, slots=True)
class Suspect:
    """A case that the classifier surely disagrees with."""

    case: int  # its place among the cases
    predicted: Any
    margin: float


@dataclass(frozen=True, slots=True)
class Shortfall:
    """Why there is no learned tier."""

    reason: str
    more_cases: int


@dataclass(frozen=True, slots=True)
class Trial:
    """The model's mean score on the same cases, without the nearest cases as examples and with them."""

    cases: int
    without: float
    with_examples: float
    helps: bool
    cost: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    accuracy: float
    confidence: float
    seed: int
    coverage: Estimate
    repeats: int = 0  # cases left out as equal to an earlier one
    conflicts: int = 0  # of those, the ones with another label
    right: int = 0  # of the held-out cases that the learned tier answered
    classifier_alone: float | None = None  # its held-out accuracy, if it answered every case
    curve: list[tuple[float, float]] = field(default_factory=list)  # coverage and accuracy, held out
    suspects: list[Suspect] = field(default_factory=list)
    shortfall: Shortfall | None = None
    trial: Trial | None = None
