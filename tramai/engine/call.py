"""The state of one call, which every step reads and adds to."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tramai.core.messages import FinishReason, Message, ToolCall, ToolSpec
from tramai.core.plugins import CallContext
from tramai.core.results import CallReport
from tramai.core.usage import NO_USAGE, Usage, total_cost
from tramai.engine.binding import Binding
from tramai.engine.hooks.observers import Observers
from tramai.engine.output import PLAIN, AnswerFormat
from tramai.engine.runtime import Runtime
from tramai.engine.streams.views import Sink
from tramai.resilience.prices import Tariff
from tramai.service.options import Options


@dataclass(slots=True)
class Tally:
    """What the report is made from."""

    charges: list[tuple[Tariff, Usage]] = field(default_factory=list)
    usage: Usage = NO_USAGE
    attempts: int = 0
    route: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason | None = None
    cached: bool = False

    def charge(self, tariff: Tariff, usage: Usage) -> None:
        self.usage = self.usage + usage if self.charges else usage
        self.charges.append((tariff, usage))

    def report(self, duration: float, error: BaseException | None) -> CallReport:
        return CallReport(
            self.usage,
            partial(_cost, self.charges),
            route=self.route,
            attempts=self.attempts,
            tool_calls=self.tool_calls,
            finish_reason=self.finish_reason,
            cached=self.cached,
            duration=duration,
            error=error,
        )


def _cost(charges: list[tuple[Tariff, Usage]]) -> float | None:
    return total_cost(tariff.cost(usage) for tariff, usage in charges)


@dataclass(slots=True, eq=False, repr=False)
class Call:
    runtime: Runtime
    binding: Binding
    options: Options
    prompt: list[Message]  # as rendered, before any interceptor
    conversation_id: str | None
    sink: Sink | None = None
    observers: Observers = field(default_factory=Observers)
    tally: Tally = field(default_factory=Tally)
    deadline_at: float = math.inf
    tools: Sequence[ToolSpec] = ()
    shape: AnswerFormat = PLAIN  # of the latest attempt
    report: CallReport | None = None
    _context: CallContext | None = None

    @property
    def context(self) -> CallContext:
        if self._context is None:
            self._context = CallContext(
                self.binding.operation.service,
                self.binding.operation.name,
                call_id=os.urandom(16).hex(),
                namespace=self.options.namespace,
                conversation_id=self.conversation_id,
                metadata=dict(self.options.metadata),
            )
        return self._context

    def event(self, name: str, /, **attributes: Any) -> None:
        self.observers.tell("on_engine_event", f"tramai.{name}", attributes)


@dataclass(slots=True)
class Transcript:
    """`sent` is what the model sees. `turn` is what memory keeps: no system prompt, history or repairs."""

    sent: list[Message]
    turn: list[Message]

    def add(self, *messages: Message) -> None:
        self.sent += messages
        self.turn += messages
