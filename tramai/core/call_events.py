"""What a `Stream[CallEvent[T]]` yields. Later releases may add kinds, so end each `match` with `case _`."""

from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from tramai.core.messages import ToolCall
from tramai.core.results import CallReport, Partial, Token

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the model's reasoning or progress text. It is not part of the answer, and is not stored."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """A tool begins to run."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolFinished:
    """A tool call has its result, whether or not the tool ran.

    Attributes:
        call: What the model asked for.
        outcome: "ok", "reused", "unknown", "invalid", "refused", "error", "timeout" or "too_large".
        result: What the model is told, as the interceptors left it.
    """

    call: ToolCall
    outcome: str
    result: str


@dataclass(frozen=True, slots=True)
class Retracted:
    """All since the last `ToolFinished` or `Retracted` is void, and another reply follows."""

    reason: str


@dataclass(frozen=True)
class CallFinished(Generic[T_co]):
    """The last event of a call that succeeded, with its whole, valid answer."""

    value: T_co
    report: CallReport


CallEvent: TypeAlias = (
    Token | Partial[T_co] | Reasoning | ToolStarted | ToolFinished | Retracted | CallFinished[T_co]
)
