"""One call of a method: what was asked, and of whom."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tramai.concurrency.loop_thread import Caller
from tramai.core.messages import Message
from tramai.core.plugins import CallContext
from tramai.core.protocols.memory import scoped
from tramai.core.results import CallReport
from tramai.engine.binding import Binding
from tramai.engine.events import EventQueue
from tramai.engine.hooks.observers import Observers
from tramai.engine.runtime import Runtime
from tramai.engine.scope import CallRecord, Scope
from tramai.engine.send.limits import Deadline, Limits, Tally
from tramai.engine.turn_state import Turn
from tramai.service.inputs.quoted import Sources
from tramai.service.options import Options


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """No step assigns to these fields. What a call has done is in its `Turn`, and results are returned."""

    runtime: Runtime
    binding: Binding
    options: Options
    prompt: list[Message]  # as rendered, before any interceptor
    conversation_id: str | None
    caller: Caller | None  # of a blocking method
    events: EventQueue | None  # of a stream
    arguments: Mapping[str, Any]  # with the Private ones, so only tools and validators may read them
    earlier: Sequence[Message]  # the examples and any History, before any interceptor
    sources: Sources | None  # what the answer may quote, if it has a Quoted
    scope: Scope | None
    record: CallRecord | None = None  # in a stage with checkpoints
    resumed: Turn | None = None  # as `resume` read it, with the person's answers
    refusals: Mapping[str, str] | None = None  # that person's reasons, by tool call
    observers: Observers = field(default_factory=Observers)
    tally: Tally = field(default_factory=Tally)
    deadline: Deadline = field(default_factory=Deadline)
    _context: CallContext | None = None

    @property
    def context(self) -> CallContext:
        """Made on first use, since a call with no hooks never needs one."""
        if self._context is None:
            self._context = CallContext(
                self.binding.operation.service,
                self.binding.operation.name,
                call_id=_new_id(),
                namespace=self.options.namespace,
                conversation_id=self.conversation_id,
                metadata=dict(self.options.metadata),
            )
        return self._context

    def close(self, duration: float, error: BaseException | None) -> None:
        """If no hook has seen the call's id, one is made only when its report is asked for it."""
        self.tally.close(_new_id if self._context is None else self._context.call_id, duration, error)

    @property
    def report(self) -> CallReport:
        """Of a call that is closed."""
        report = self.tally.report
        assert report is not None
        return report

    def time_left(self) -> float:
        return self.deadline.at - self.runtime.clock()

    def limits(self, tokens_before: int = 0) -> Limits:
        runtime, settings = self.runtime, self.binding.settings
        return Limits(
            retries=settings.provider_retries,
            retry=runtime.retry,
            steers=runtime.breaker is not None and not runtime.breaker.fail_fast,
            timeout=settings.timeout,
            timeout_counts=self.binding.timeout_counts,
            deadline=self.deadline,
            budget=runtime.budget,
            tokens_before=tokens_before,
            allowances=self.options.allowances,
            tally=self.tally,
            observers=self.observers,
            clock=runtime.clock,
            random=runtime.random,
            check_open=runtime.check_open,
            hedge_after=settings.hedge_after,
            conversation=self.conversation_id and scoped(self.options.namespace, self.conversation_id),
        )


def _new_id() -> str:
    return os.urandom(16).hex()
