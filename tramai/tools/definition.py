"""What a tool is."""

import enum
import functools
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from types import FunctionType
from typing import Any, Literal, TypeVar, overload

from pydantic_core import to_json

from tramai.concurrency.loop_thread import Caller
from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.core.hints import local_names
from tramai.core.pickles import set_state
from tramai.core.plugins import CallContext
from tramai.tools.approval import NeedsApproval, check_needs_approval

Function = TypeVar("Function", bound=Callable[..., Any])


class SideEffect(enum.Enum):
    """What a tool does to the world, as in `@tool(side_effect=SideEffect.READ_ONLY)`.

    Attributes:
        NONE: It only computes. Such calls of one round run side by side.
        READ_ONLY: It reads, and changes nothing. Such calls run side by side too.
        WRITE: It changes something. It runs alone and in order. If a corrected model or a fallback repeats
            the call, it gets the earlier result.
        UNKNOWN: The default, which is treated as `WRITE`.
    """

    NONE = "none"
    READ_ONLY = "read_only"
    WRITE = "write"
    UNKNOWN = "unknown"


class ToolError(TramaiError):
    """Raise this in a tool to tell the model what went wrong. Of other exceptions it sees only the type.

    The call goes on: the model gets the error's text as the tool's result. So put no secret in it.

    Example:
        raise ToolError(f"There is no order {number}. Ask the user for the number on the receipt.")
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext(CallContext):
    """The call that a tool is part of. A parameter of this type is filled in, and hidden from the model.

    It also has the attributes of a `CallContext`: `service`, `method`, `call_id`, `namespace`,
    `conversation_id` and `metadata`.

    Example:
        def refund(order: int, context: ToolContext) -> str:
            return payments.refund(context.namespace, order, key=context.idempotency_key)

    Attributes:
        tool_call_id: The `id` of this `ToolCall`.
        side_effect: What the tool declares, so that the engine's `approve` can decide by it.
        idempotency_key: Differs for every tool call, and is the same each time that one is resumed.
        run_id: The run whose stage made the call, or `None` outside a flow.
        step_id: The step of that run, or `None` outside a flow.
    """

    tool_call_id: str = ""
    side_effect: SideEffect = SideEffect.UNKNOWN
    idempotency_key: str = ""
    run_id: str | None = None
    step_id: str | None = None

    __setstate__ = set_state


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    name: str | None = None
    idempotent: bool = False
    side_effect: SideEffect = SideEffect.UNKNOWN
    timeout: float | None = None
    needs_approval: NeedsApproval = False
    final: bool = False
    thread: Literal["caller"] | None = None
    local_names: Mapping[str, Any] = field(default_factory=dict)

    def over(self, inner: "Traits") -> "Traits":
        """These traits, with those of `inner` wherever these are the defaults."""
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        own = {each.name: given[each.name] for each in fields(self) if given[each.name] is not each.default}
        return replace(inner, **{**own, "local_names": {**inner.local_names, **self.local_names}})


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Tool:
    """`read` turns the model's JSON text into what `run` takes, or raises a `ValueError` for the model."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    traits: Traits
    read: Callable[[str], Any]
    run: Callable[[Any, ToolContext], Awaitable[Any]]
    read_data: Callable[[str], Any]  # as `read`, but it gives JSON data
    private: tuple[str, ...] = ()  # the parameters that the method's Private ones fill
    # These take what `run` takes, and give the tool's function, or its `needs_approval`, ready to call.
    bound: Callable[[Any, ToolContext], Callable[[], Any]] | None = None
    approval_question: Callable[[Any, ToolContext], Callable[[], Any]] | None = None

    def on(self, caller: Caller | None) -> "Tool":
        """This tool as it runs for a call, which has a `caller` if it is blocking."""
        if caller is None or self.traits.thread is None or (bound := self.bound) is None:
            return self
        return replace(self, run=lambda arguments, context: caller.call_plugin(bound(arguments, context)))

    def as_shown(self, arguments: str) -> str:
        """Valid `arguments` as a person is shown them. Where `read` mends them, they are shown mended."""
        shown = to_json(self.read_data(arguments.strip() or "{}")).decode()
        try:  # numbers are compared as values, and as text, which is how a Decimal is read
            is_same = any(_parsed(arguments, number) == _parsed(shown, number) for number in (None, str))
        except ValueError:
            return shown
        return arguments if is_same else shown


def _parsed(text: str, number: Callable[[str], Any] | None) -> Any:
    return json.loads(text, object_pairs_hook=list, parse_float=number, parse_int=number)


class ToolSource(ABC):
    """Tools that are known only once a server is asked. Only the engine calls these methods."""

    name: str

    @abstractmethod
    async def _tools(self) -> Mapping[str, Tool]:
        """The tools by their full names, which start with `name` and a dot."""

    @abstractmethod
    def _may_pause(self, listed: str) -> bool:
        """Whether a tool needs approval among those that an operation lists as "name.tool" or "name.*"."""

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
    needs_approval: NeedsApproval = False,
    final: bool = False,
    thread: Literal["caller"] | None = None,
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    side_effect: SideEffect = SideEffect.UNKNOWN,
    timeout: float | None = None,
    needs_approval: NeedsApproval = False,
    final: bool = False,
    thread: Literal["caller"] | None = None,
) -> Any:
    """Add detail to a function that is used as a tool. It stays an ordinary function.

    Around a function that is a tool already, it keeps each trait that is left at its default here.

    Example:
        @tool(side_effect=SideEffect.WRITE, needs_approval=lambda amount: amount > 50)
        def refund(order: int, amount: float) -> str: ...

    Args:
        function: The function, where `@tool` is written without parentheses.
        name: What the model calls it, in place of the function's name.
        idempotent: Whether it may be tried once more after an exception or a crash.
        side_effect: What it does to the world. Tools that only read run side by side.
        timeout: Seconds for one try.
        needs_approval: Whether a call pauses for a person: `True`, or a plain or async function of any of
            the tool's parameters by name.
        final: Whether its result, if it is valid as the method's return type, ends the turn as the answer.
        thread: `"caller"` runs a plain tool of a blocking call on the caller's own thread, and so inside
            its database transaction.

    Returns:
        The function, ready to list in `tools=`. Without `function`, a decorator that gives it.

    Raises:
        ConfigurationError: An argument has the wrong type, or `thread` is given with `timeout`.
    """
    check_number("timeout", timeout, optional=True)
    check_needs_approval(needs_approval)
    if not isinstance(side_effect, SideEffect):
        raise ConfigurationError(
            f"side_effect must be a SideEffect, such as SideEffect.WRITE, not {side_effect!r}."
        )
    if not isinstance(final, bool):
        raise ConfigurationError(f"final must be True or False, not {final!r}.")
    if thread not in (None, "caller"):
        raise ConfigurationError(f'thread must be "caller" or None, not {thread!r}.')

    def mark(function: Any) -> Any:
        if not callable(function):
            raise ConfigurationError(f"@tool goes above a function, not {function!r}. Name it with name=.")
        own = Traits(
            name=name,
            idempotent=idempotent,
            side_effect=side_effect,
            timeout=timeout,
            needs_approval=needs_approval,
            final=final,
            thread=thread,
            local_names=local_names(function),
        )
        traits = own.over(traits_of(function))
        if traits.thread and traits.timeout is not None:
            raise ConfigurationError(
                'A tool with thread="caller" takes no timeout, as that thread cannot be left. Remove one.'
            )
        if not inspect.isfunction(function):  # a bound method takes no attributes
            function = functools.partial(function)
        elif hasattr(function, "_tramai_tool"):  # whoever uses the inner tool keeps it as it is
            function = _copy(function)
        function._tramai_tool = traits
        return function

    return mark if function is None else mark(function)


def traits_of(function: Any) -> Traits:
    """Those of the outermost `@tool`, under any `functools.partial` or `functools.wraps`."""
    while function is not None:
        if isinstance(traits := getattr(function, "_tramai_tool", None), Traits):
            return traits
        is_partial = isinstance(function, functools.partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)
    return Traits()


def _copy(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    return copy
