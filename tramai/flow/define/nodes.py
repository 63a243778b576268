"""The parts that a flow is made of, as the user declared them."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, TypeVar

from tramai.core.hints import local_names

Out_co = TypeVar("Out_co", covariant=True)
Returned_co = TypeVar("Returned_co", covariant=True)
Parameters = ParamSpec("Parameters")

Scope = Literal["call", "compose", "delegate"]


class Node(Generic[Out_co]):
    """A place in a flow, which gives an `Out_co` to its routes."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


START: Node[Any] = Node("START")
END: Node[Any] = Node("END")


@dataclass(frozen=True, slots=True)
class Skill:
    """Instructions that `flow.stage(skills=...)` adds to the system prompt of a stage's model calls.

    Attributes:
        name: What the skill is called.
        instructions: The text that the model sees.
        version: Any text, to tell one wording from another.
    """

    name: str
    instructions: str
    version: str = "1"


@dataclass(frozen=True, slots=True, kw_only=True)
class StageSettings:
    """`None` leaves a setting to the flow."""

    retries: int | None = None
    timeout: float | None = None
    validate: Callable[..., Any] | None = None
    rerun: bool = True
    checkpoint: bool = False
    tools: Sequence[Callable[..., Any] | str] | None = None
    skills: Sequence[Skill] = ()
    to_session: Callable[[Any, Any], Mapping[str, Any]] | None = None  # from an output and its context


def annotated(function: Any) -> Any:
    """The function that has a callable's annotations."""
    if isinstance(function, functools.partial):
        return annotated(function.func)
    if inspect.isroutine(function):
        return function
    return annotated(function.__wrapped__) if hasattr(function, "__wrapped__") else function.__call__


class Stage(Node[Out_co], Generic[Parameters, Returned_co, Out_co]):
    """A function in a flow. Calling it calls the function, with no retry or validation."""

    def __init__(
        self, name: str, function: Callable[Parameters, Returned_co], settings: StageSettings
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(name)
        self._function, self._settings = function, settings
        self._names: Mapping[str, Any] = local_names(annotated(function))

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned_co:
        return self._function(*args, **kwargs)


def unwrapped(function: Any) -> Any:
    """The function itself, where a stage of another flow is used again."""
    return function._function if isinstance(function, Stage) else function


class Pause(Node[Out_co]):
    def __init__(self, name: str, input: Any, output: Any, timeout: float | None = None) -> None:
        super().__init__(name)
        self._input, self._output, self._timeout = input, output, timeout


class Sleep(Node[Out_co]):
    def __init__(self, name: str, seconds: float) -> None:
        super().__init__(name)
        self._seconds = seconds


Place = Node[Any] | str


@dataclass(frozen=True, slots=True, kw_only=True)
class DeclaredRoute:
    source: Place
    to: Place | Sequence[Place]
    join: Place | None
    on_error: bool | str | Sequence[str]
    limit: int | None
    functions: Mapping[str, Callable[..., Any]]  # when, send, remember, each and pick, where given
    place: str | None = None  # in the data that it was read from
