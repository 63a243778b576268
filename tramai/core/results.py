"""What a call gives back beside its value."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from tramai.core.messages import FinishReason, ToolCall
from tramai.core.usage import NO_USAGE, Usage

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class CallReport:
    """How a call went. `usage` and `cost` (US dollars, `None` if unknown) count failed attempts too."""

    usage: Usage = NO_USAGE
    cost: float | None = None
    _: KW_ONLY
    route: str | None = None
    attempts: int = 0
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason | None = None
    cached: bool = False
    duration: float = 0.0
    error: BaseException | None = None


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """A value with the report of the call that made it."""

    value: T_co
    report: CallReport


@dataclass(frozen=True)
class Partial(Generic[T_co]):
    """A snapshot of a streamed value: `data` is the JSON so far, and `value` is set on the last only."""

    data: Any
    value: T_co | None = None


@dataclass(frozen=True, slots=True)
class Token:
    """A piece of streamed text."""

    text: str


@dataclass(frozen=True, slots=True)
class Complete:
    """The end of a stream that succeeded, with its whole text."""

    text: str
    usage: Usage
    report: CallReport


@dataclass(frozen=True, slots=True)
class StreamFailure:
    """The end of a stream that failed."""

    cause: Exception


StreamChunk: TypeAlias = Token | Complete | StreamFailure
