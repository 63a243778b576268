"""The engine's side of an attempt. A call may run on any loop, and its record is kept on the step's."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.errors import ConfigurationError
from tramai.core.messages import ToolCall
from tramai.core.usage import NO_USAGE, Usage, total_cost
from tramai.engine.scope import CallRecord, Suspended
from tramai.engine.send.limits import Tally
from tramai.flow.execute.checkpoints.attempt import Attempt
from tramai.flow.execute.checkpoints.identity import call_digest
from tramai.service.definition import Operation

T = TypeVar("T")


class Records:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._loop = attempt, asyncio.get_running_loop()
        self._counts: Counter[str] = Counter()

    def open(self, operation: Operation, arguments: Mapping[str, Any]) -> CallRecord:
        digest = call_digest(operation, arguments)
        with STATE_LOCK:
            self._counts[digest] += 1
            id = f"{digest}-{self._counts[digest]}"
        return _Record(self._attempt, self._loop, id, f"{operation.service}.{operation.name}")


class _Record(CallRecord):
    def __init__(self, attempt: Attempt, loop: asyncio.AbstractEventLoop, id: str, name: str) -> None:
        super().__init__(attempt.log.turn_of(id), attempt.log.earlier_results)
        self._attempt, self._loop, self._id, self._name = attempt, loop, id, name
        self._own = self._inner = 0  # how many of the call's charges are journalled

    def check_may_block(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            raise ConfigurationError(
                f"{self._name} is blocking, and would block the loop that stores this stage's checkpoints. "
                "Make the stage a plain `def`, or declare the method `async def` and await it."
            )

    async def save(self, turn: Mapping[str, Any], tally: Tally) -> None:
        inner = tally.inner_charges or []
        own, nested = tally.charges[self._own :], inner[self._inner :]
        self._own, self._inner = self._own + len(own), self._inner + len(nested)
        usage = sum((usage for _, usage in own + nested), NO_USAGE)
        cost = total_cost(tariff.cost(usage) for tariff, usage in own + nested)
        await self._on_the_steps_loop(self._save(turn, usage, cost))

    async def approvals(self, waiting: Sequence[ToolCall]) -> Mapping[str, bool]:
        return await self._on_the_steps_loop(self._attempt.approvals(self._id, waiting))

    @contextlib.asynccontextmanager
    async def running(self, *, has_effect: bool) -> AsyncIterator[None]:
        try:
            await self._on_the_steps_loop(self._attempt.start_tools(self._id, has_effect))
            yield
        finally:
            self._soon(self._attempt.end_tools)

    @contextlib.asynccontextmanager
    async def active(self) -> AsyncIterator[None]:
        try:
            await self._on_the_steps_loop(self._attempt.enter(self._id, self._name))
            yield
        finally:
            self._soon(self._attempt.leave)

    async def _save(self, turn: Mapping[str, Any], usage: Usage, cost: float | None) -> None:
        self._attempt.check_not_ended()
        await self._attempt.log.save(self._id, self._name, turn, usage, cost)

    async def _on_the_steps_loop(self, work: Coroutine[Any, Any, T]) -> T:
        if asyncio.get_running_loop() is self._loop:
            return await work
        try:
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        except RuntimeError:  # that loop has closed, so the step is long over
            work.close()
            raise Suspended from None
        return await asyncio.wrap_future(future)

    def _soon(self, tell: Callable[[str], None]) -> None:
        if asyncio.get_running_loop() is self._loop:
            tell(self._id)
        else:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(tell, self._id)
