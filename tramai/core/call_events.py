"""What a `Stream[CallEvent[T]]` yields. Later releases may add kinds, so end each `match` with `case _`."""

from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from tramai.core.messages import ToolCall
from tramai.core.results import CallReport, Partial, Token

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the model's reasoning or progress text. It is not part of the answer, and is not stored.

    Attributes:
        text: The new piece, as the interceptors left it.
    """

    text: str


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """A tool is about to run. It starts when the reader asks for the next event.

    A call that is invalid or refused never starts, and has only a `ToolFinished`.

    Attributes:
        call: Its `id`, the tool's `name`, and its `arguments` as JSON text.
    """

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
    """Discard all since the last `ToolFinished` or `Retracted`: another reply follows.

    It comes when a reply that has yielded something is retried, repaired or sent to a fallback.

    Attributes:
        reason: Why, in words for a person. Do not match on them.
    """

    reason: str


@dataclass(frozen=True)
class CallFinished(Generic[T_co]):
    """The last event of a call that succeeded, with its whole, valid answer.

    Attributes:
        value: The answer, of the type `T` in `CallEvent[T]`.
        report: How the call went. Its `messages` are the new turn, to add to a `History`.
    """

    value: T_co
    report: CallReport


CallEvent: TypeAlias = (
    Token | Partial[T_co] | Reasoning | ToolStarted | ToolFinished | Retracted | CallFinished[T_co]
)
"""Any event of a call whose answer is a `T`. Declare it as `Stream[CallEvent[T]]`, or as an iterator of it.

Example:
    async for event in support.chat(text):
        match event:
            case Token(piece):
                shown += piece
            case Retracted() | ToolFinished():
                shown = ""
            case CallFinished(value, report):
                save(value)
            case _:  # later releases may add kinds
                pass
"""
