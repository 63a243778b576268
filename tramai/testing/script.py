"""Replies for `FakeProvider` that call tools, come in pieces, or come late."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from tramai.core.call_events import Reasoning
from tramai.core.errors import ConfigurationError
from tramai.core.messages import ToolCall


@dataclass(frozen=True, slots=True)
class Delayed:
    seconds: float
    reply: Any


@dataclass(frozen=True, slots=True)
class Streamed:
    pieces: tuple[Any, ...]


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls the tool `name` with `arguments`. A list of these is one reply with several."""
    if not isinstance(name, str):
        raise ConfigurationError(f"tool_call takes the tool's name as text, not {name!r}.")
    return ToolCall("", name, to_json(arguments).decode())  # the engine numbers calls that have no id


def streamed(*pieces: object) -> object:
    """A reply in exactly these pieces of text. A piece may be `delayed`, and an exception breaks it off.

    A piece may also be `Reasoning("...")`, which only a stream of events is shown, or a `tool_call`.
    """
    for piece in pieces:
        while isinstance(piece, Delayed):
            piece = piece.reply
        if not isinstance(piece, str | Reasoning | ToolCall) and not is_exception(piece):
            raise ConfigurationError(
                f"Each argument of streamed is text, Reasoning, a tool_call, an exception or delayed(...), "
                f"not {piece!r}."
            )
    return Streamed(pieces)


def delayed(seconds: float, reply: object = "") -> object:
    """A reply, or a piece of one, that comes after `seconds`. With `math.inf` it never comes."""
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise ConfigurationError(f"delayed takes seconds first, 0 or more, not {seconds!r}.")
    return Delayed(seconds, reply)


def is_exception(reply: object) -> bool:
    return isinstance(reply, BaseException) or (isinstance(reply, type) and issubclass(reply, BaseException))
