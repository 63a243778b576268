"""All that answering a tuned method's calls needs."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tramai.learned.drift import Baseline, DriftMonitor

if TYPE_CHECKING:
    from tramai.learned.index import Index

LOCAL = "local"
ROUTE = "learned"


@dataclass(frozen=True, slots=True)
class HeldCase:
    """A case as the interceptors left it: each argument as the text that a model would see."""

    arguments: Mapping[str, str]
    expected: Any  # JSON data
    by_model: bool = False


@dataclass(frozen=True, slots=True)
class EmbeddingModel:
    setting: str | list[str]  # as given to `tune`
    name: str
    revision: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """Which calls a tuning serves, and how."""

    method: str  # "Service.method"
    namespace: str | None
    signature: dict[str, Any]
    embedding: EmbeddingModel
    unsure: Literal["model", "raise"]
    share_cases: bool
    examples: int  # how many of the nearest cases the model is shown
    routes: list[str]  # that the method had in tuning
    instructions: str | None  # the digest of that option in tuning
    labels: list[Any]  # all that the return type allows, as JSON data; none if it is not a choice
    baseline: Baseline


@dataclass(frozen=True, slots=True, eq=False)
class Tuned:
    terms: Terms
    cases: list[HeldCase] = field(repr=False)  # those with a vector come first, in the order of the index
    index: "Index" = field(repr=False)

    def new_monitor(self) -> DriftMonitor:
        return DriftMonitor(self.terms.baseline)


class HasTuned(Protocol):
    """A `quality.Tuning`."""

    @property
    def _tuned(self) -> Tuned: ...


def input_text(arguments: Mapping[str, str]) -> str:
    """What is embedded: one argument as it is, several as `name: value` lines."""
    if len(arguments) == 1:
        return next(iter(arguments.values()))
    return "\n".join(f"{name}: {value}" for name, value in arguments.items())


def identity(arguments: Mapping[str, str]) -> str:
    """Equal for inputs that differ only in case and white space."""
    return " ".join(input_text(arguments).casefold().split())


def digest(instructions: str | None) -> str | None:
    return hashlib.sha256(instructions.encode(errors="replace")).hexdigest() if instructions else None
