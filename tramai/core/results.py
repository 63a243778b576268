"""What a call gives back beside its value."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from tramai.core.messages import FinishReason, ToolCall
from tramai.core.usage import NO_USAGE, Usage

T_co = TypeVar("T_co", covariant=True)


class _Cost:
    """A field that may be given as a function. Prices are slow to load, and most callers never ask."""

    def __get__(self, report: object, owner: type | None = None) -> float | None:
        cost: float | Callable[[], float | None] | None = None if report is None else vars(report)["cost"]
        if callable(cost):
            cost = vars(report)["cost"] = cost()
        return cost

    def __set__(self, report: object, cost: float | Callable[[], float | None] | None) -> None:
        vars(report)["cost"] = cost


@dataclass(frozen=True)
class CallReport:
    """How a call went. `usage` and `cost` (US dollars, `None` if unknown) count failed attempts too."""

    usage: Usage = NO_USAGE
    cost: _Cost = _Cost()
    _: KW_ONLY
    route: str | None = None
    attempts: int = 0
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason | None = None
    cached: bool = False
    duration: float = 0.0
    error: BaseException | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cost": self.cost}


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
