"""What a tool is."""

import enum
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.core.hints import local_names
from tramai.core.plugins import CallContext

Function = TypeVar("Function", bound=Callable[..., Any])


class SideEffect(enum.Enum):
    """What a tool does to the world. `NONE` and `READ_ONLY` tools of one round run side by side."""

    NONE = "none"
    READ_ONLY = "read_only"
    WRITE = "write"
    UNKNOWN = "unknown"


class ToolError(TramaiError):
    """Raise this in a tool to tell the model what went wrong. Of other exceptions it sees only the type."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext(CallContext):
    """The call that a tool is part of. A parameter of this type is filled in, and hidden from the model."""

    tool_call_id: str = ""
    side_effect: SideEffect = SideEffect.UNKNOWN


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    name: str | None = None
    idempotent: bool = False
    side_effect: SideEffect = SideEffect.UNKNOWN
    timeout: float | None = None
    local_names: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Tool:
    """`read` turns the model's JSON text into what `run` takes, or raises a `ValueError` for the model."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    traits: Traits
    read: Callable[[str], Any]
    run: Callable[[Any, ToolContext], Awaitable[Any]]


class ToolSource(ABC):
    """Tools that are known only once a server is asked. Only the engine calls these methods."""

    name: str

    @abstractmethod
    async def _tools(self) -> Mapping[str, Tool]:
        """The tools by their full names, which start with `name` and a dot."""

    @abstractmethod
    async def _aclose(self) -> None:
        """Leave no connection and no process, whichever loop opened them."""


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    idempotent: bool = False,
    side_effect: SideEffect = SideEffect.UNKNOWN,
    timeout: float | None = None,
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    side_effect: SideEffect = SideEffect.UNKNOWN,
    timeout: float | None = None,
) -> Any:
    """Add detail to a function that is used as a tool. It stays an ordinary function."""
    check_number("timeout", timeout, optional=True)
    if not isinstance(side_effect, SideEffect):
        raise ConfigurationError(
            f"side_effect must be a SideEffect, such as SideEffect.WRITE, not {side_effect!r}."
        )

    def mark(function: Any) -> Any:
        if not callable(function):
            raise ConfigurationError(f"@tool goes above a function, not {function!r}. Name it with name=.")
        names = local_names(function)
        if not inspect.isfunction(function):  # a bound method takes no attributes
            function = functools.partial(function)
        function._tramai_tool = Traits(
            name=name, idempotent=idempotent, side_effect=side_effect, timeout=timeout, local_names=names
        )
        return function

    return mark if function is None else mark(function)
