"""How a run ends, and the errors of flows."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from tramai.core.errors import Reject as Reject
from tramai.core.errors import TramaiError
from tramai.core.usage import NO_USAGE, Usage

Out_co = TypeVar("Out_co", covariant=True)

FAILURE_CODES = (
    "invalid_input",
    "invalid_output",
    "rejected",
    "timeout",
    "stage_error",
    "outcome_unknown",
    "no_route",
    "route_error",
    "session_conflict",
    "max_steps",
)
_MAX_MESSAGE = 4000


class RunError(TramaiError):
    """A run cannot be started, resumed or answered as asked. Nothing was changed."""


class RunBusyError(RunError):
    """Another task or process is running this run."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a step failed. `error_type` names the exception of a `stage_error`."""

    code: str
    step_id: str
    message: str
    retryable: bool = False
    error_type: str | None = None

    def __post_init__(self) -> None:
        # It is written to the journal whatever an exception said.
        object.__setattr__(self, "message", self.message[:_MAX_MESSAGE].encode(errors="replace").decode())


@dataclass(frozen=True, slots=True)
class PauseRequest:
    """A question that a run waits on. `id` is its key in `resume(answers=...)`."""

    id: str
    value: Any
    stage: str


@dataclass(frozen=True, kw_only=True)
class _Ending:
    run_id: str
    usage: Usage = NO_USAGE
    cost: float | None = 0.0
    notes: list[Any] = field(default_factory=list)
    namespace: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Completed(_Ending, Generic[Out_co]):
    output: Out_co


@dataclass(frozen=True)
class Failed(_Ending):
    failure: Failure


@dataclass(frozen=True)
class Cancelled(_Ending):
    reason: str


@dataclass(frozen=True)
class Paused(_Ending):
    """The run can only wait: for answers to `requests`, or for a time.

    `due` is the next time at which something happens to it, in seconds since 1970, or `None`.
    """

    requests: list[PauseRequest]
    due: float | None = field(default=None, kw_only=True)


RunResult: TypeAlias = Completed[Out_co] | Failed | Cancelled | Paused
