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
    """Why a step failed.

    Attributes:
        code: "invalid_input", "invalid_output", "rejected", "timeout", "stage_error", "outcome_unknown",
            "no_route", "route_error", "session_conflict" or "max_steps". Error routes match on it.
        step_id: The step, such as "draft#1".
        message: The cause in words, cut to 4,000 characters.
        retryable: Whether trying again could help.
        error_type: The name of the exception's class, if one was raised.
    """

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
    """A question that a run waits on.

    Attributes:
        id: Its key in `resume(answers=...)`, and the `request_id` of `answer`.
        value: What to show the person: the pause's input, or for an approval
            `{"tool": ..., "arguments": ...}`.
        stage: The name of the pause, or of the stage whose tool needs approval.
    """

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
    """The run came to its end.

    Attributes:
        output: A value of the flow's output type.
        run_id: The run.
        usage: The tokens of all its model calls so far.
        cost: What those cost, or `None` if that is not known.
        notes: What its routes have remembered.
        namespace: The namespace that it belongs to.
    """

    output: Out_co


@dataclass(frozen=True)
class Failed(_Ending):
    """A step failed, and no error route took the failure. `resume` tries that step again.

    Attributes:
        failure: Which step failed, and why.
        run_id: The run.
        usage: The tokens of all its model calls so far.
        cost: What those cost, or `None` if that is not known.
        notes: What its routes have remembered.
        namespace: The namespace that it belongs to.
    """

    failure: Failure


@dataclass(frozen=True)
class Cancelled(_Ending):
    """The run was stopped for good.

    Attributes:
        reason: What `cancel` was given, or "deadline".
        run_id: The run.
        usage: The tokens of all its model calls so far.
        cost: What those cost, or `None` if that is not known.
        notes: What its routes have remembered.
        namespace: The namespace that it belongs to.
    """

    reason: str


@dataclass(frozen=True)
class Paused(_Ending):
    """The run can only wait, for answers or for a time. It holds no process.

    Attributes:
        requests: The open questions. There are none if the run only sleeps.
        due: When its next timeout, sleep or deadline ends, in seconds since 1970, or `None`.
        run_id: The run.
        usage: The tokens of all its model calls so far.
        cost: What those cost, or `None` if that is not known.
        notes: What its routes have remembered.
        namespace: The namespace that it belongs to.
    """

    requests: list[PauseRequest]
    due: float | None = field(default=None, kw_only=True)


RunResult: TypeAlias = Completed[Out_co] | Failed | Cancelled | Paused
