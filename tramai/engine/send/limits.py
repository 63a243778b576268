"""What bounds a request, and the count of what was spent within those bounds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tramai.core.messages import Citation, FinishReason, Message, ToolCall
from tramai.core.protocols.allowance import BaseAllowance
from tramai.core.results import CallReport, attach_turn
from tramai.core.usage import NO_USAGE, Usage, total_cost
from tramai.engine.hooks.observers import Observers
from tramai.resilience.budget import TokenBudget
from tramai.resilience.prices import Tariff
from tramai.resilience.retry import RetryPolicy

Charge = tuple[Tariff, Usage]


class Wait(NamedTuple):
    """Something that a call can wait for, in the words of a deadline's error. `{}` stands for a name."""

    subject: str
    advice: str = "Raise `deadline`."
    behind_others: bool = False  # other calls are in the way, and one of them may be an unread stream


INTERCEPTORS = Wait("its interceptors")


class Deadline:
    """When a call must end, by the engine's clock, and what it began to wait for last."""

    __slots__ = ("at", "name", "wait")

    def __init__(self, at: float = math.inf) -> None:
        self.at = at
        self.wait: Wait | None = None
        self.name = ""

    def waits_for(self, wait: Wait | None, name: str = "") -> None:
        self.wait, self.name = wait, name


@dataclass(slots=True)
class Tally:
    """What a call has used so far, failed attempts included. Its report is made from this."""

    charges: list[Charge] = field(default_factory=list)
    inner_charges: list[Charge] | None = None  # of the calls made inside its tools
    before: tuple[Usage, float | None] | None = None  # the totals of its parts before a pause
    usage: Usage = NO_USAGE
    attempts: int = 0
    route: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason | None = None
    cached: bool = False
    request_id: str | None = None
    model: str | None = None
    messages: Sequence[Message] = ()
    citations: Sequence[Citation] = ()
    _ending: tuple[str | Callable[[], str], float, BaseException | None] | None = None
    _report: CallReport | None = None

    def charge(self, tariff: Tariff, usage: Usage) -> None:
        self.usage = self.usage + usage if self.charges else usage
        self.charges.append((tariff, usage))

    def add(self, other: "Tally") -> None:
        """Take on the attempts of work that was done for this call."""
        for tariff, usage in other.charges:
            self.charge(tariff, usage)
        self.attempts += other.attempts
        self.route, self.finish_reason = other.route, other.finish_reason
        self.request_id, self.model, self.citations = other.request_id, other.model, other.citations

    def all_charges(self) -> list[Charge]:
        return [*self.charges, *(self.inner_charges or ())]

    def total_usage(self) -> Usage:
        return sum((usage for _, usage in self.all_charges()), self.before[0] if self.before else NO_USAGE)

    def total_cost(self) -> float | None:
        return _cost(self.all_charges(), self.before[1] if self.before else 0.0)

    def close(self, call_id: str | Callable[[], str], duration: float, error: BaseException | None) -> None:
        self._ending = call_id, duration, error

    @property
    def report(self) -> CallReport | None:
        """Once the call has ended. It is made on first use, since most callers never ask."""
        if self._report is None and self._ending is not None:
            self._report = self._new_report(*self._ending)
        return self._report

    def _new_report(
        self, call_id: str | Callable[[], str], duration: float, error: BaseException | None
    ) -> CallReport:
        has_more, cost_before = self.inner_charges or self.before, self.before[1] if self.before else 0.0
        report = object.__new__(CallReport)  # a frozen class's own __init__ takes several times as long
        vars(report).update(
            usage=self.usage,
            cost=partial(_cost, self.charges),
            route=self.route,
            attempts=self.attempts,
            tool_calls=self.tool_calls,
            finish_reason=self.finish_reason,
            cached=self.cached,
            duration=duration,
            error=error,
            call_id=call_id,
            request_id=self.request_id,
            model=self.model,
            total_usage=self.total_usage() if has_more else ...,
            total_cost=partial(_cost, self.all_charges(), cost_before) if has_more else ...,
        )
        attach_turn(report, self.messages, self.citations)
        return report


def _cost(charges: list[Charge], before: float | None = 0.0) -> float | None:
    return total_cost([before, *(tariff.cost(usage) for tariff, usage in charges)])


@dataclass(slots=True, kw_only=True)
class Limits:
    """All that `send` knows of the call that it works for."""

    retries: int  # on each route
    retry: RetryPolicy
    steers: bool  # with every breaker open, the routes are tried all the same
    timeout: float | None
    timeout_counts: bool  # whether a timeout counts against the breaker, which other callers share
    deadline: Deadline
    budget: TokenBudget | None
    tokens_before: int  # what the turn had used of the budget before `tally` began
    allowances: Sequence[BaseAllowance]
    tally: Tally
    observers: Observers
    clock: Callable[[], float]
    random: Callable[[], float]
    check_open: Callable[[], None]  # raises once the engine is closed
    hedge_after: float | None = None
    # A pool keeps to one member for the vendor's prompt cache: the route of the turn's last reply, and
    # else the one that the conversation's id leads to.
    stay_with: str | None = None
    conversation: str | None = None
