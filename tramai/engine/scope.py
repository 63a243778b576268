"""What a call is told by the code around it: the tool of another call, or a flow's stage."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from tramai.core.messages import ToolCall
from tramai.core.variables import Assigned
from tramai.engine.send.limits import Charge, Tally
from tramai.engine.turn_state import ToolResult, Turn
from tramai.service.definition import Operation


class Suspended(BaseException):
    """Unwinds code whose calls will go on later, from their records. Like a cancellation, it is no error."""


class CallRecord(ABC):
    """Where one call's turn is kept as it goes. Each method may raise `Suspended`."""

    def __init__(self, turn: Turn | None, earlier_results: Mapping[str, ToolResult]) -> None:
        self.turn = turn  # as an earlier attempt left it
        self.earlier_results = earlier_results  # of tools with an effect, for a turn that begins afresh
        self.saving = asyncio.Lock()  # tools that run side by side must not save out of order
        self.cleared: dict[str, bool] = {}  # what the interceptors have said of a vendor's own data

    @abstractmethod
    def check_may_block(self) -> None:
        """Raise if this thread must not wait for the call, since the record needs it meanwhile."""

    @abstractmethod
    async def save(self, turn: Mapping[str, Any], tally: Tally) -> None:
        """Return once `turn`, as JSON data, is durable."""

    @abstractmethod
    async def approvals(self, waiting: Sequence[ToolCall]) -> Mapping[str, bool]:
        """A person's answer to each of `waiting`."""

    @abstractmethod
    def running(self, *, has_effect: bool) -> AbstractAsyncContextManager[None]:
        """Held while tools run."""

    @abstractmethod
    def active(self) -> AbstractAsyncContextManager[None]:
        """Held while the call runs."""


class CallRecords(Protocol):
    def open(self, operation: Operation, arguments: Mapping[str, Any]) -> CallRecord:
        """The record of a call that is being made. It may be asked from any thread."""


class Scope(NamedTuple):
    charges: list[Charge] | None = None  # of the call whose tool this is, for its totals
    records: CallRecords | None = None
    step: tuple[str, str] | None = None  # the ids of a flow's run and of its step


SCOPE: ContextVar[Scope | None] = ContextVar("tramai_scope", default=None)


def inside(scope: Scope | None) -> Assigned[Scope | None]:
    return Assigned(SCOPE, scope)
