"""What a stage's runner does about checkpoints, before, around and after each attempt."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any, TypeVar

from tramai.core.usage import Usage
from tramai.engine.scope import SCOPE, Scope, Suspended, inside
from tramai.flow.execute.checkpoints.attempt import Attempt
from tramai.flow.execute.checkpoints.log import CheckpointLog
from tramai.flow.execute.checkpoints.records import Records
from tramai.flow.results import Failure
from tramai.flow.schedule.step import Step
from tramai.flow.values import Json

T = TypeVar("T")


class StageCheckpoints:
    """Raises `StoreError` if the step's earlier checkpoints cannot be read."""

    def __init__(self, step: Step, record: Callable[[dict[str, Json]], Awaitable[None]]) -> None:
        self._step, self.log = step, CheckpointLog(step.checkpoints, record)
        self._forcible = set(self.log.calls) if step.force else set()
        self._attempt = Attempt(step, self.log, self._forcible)

    @property
    def requests(self) -> list[Json]:
        """The approvals that the latest attempt waits for."""
        return list(self._attempt.requests.values())

    def unknown(self) -> Failure | None:
        message = self._attempt.unknown
        return None if message is None else Failure("outcome_unknown", self._step.id, message)

    async def forgive(self) -> None:
        """With `force`, let the tools that were interrupted before this resume run again."""
        if interrupted := [id for id in self._forcible if self.log.calls[id].unsafe_tools]:
            await self.log.write(forgiven=sorted(interrupted))

    async def around(self, produce: Callable[[], Awaitable[T]]) -> T:
        """Run one attempt, whose model calls are recorded."""
        attempt = self._attempt = Attempt(self._step, self.log, self._forcible)
        outer = SCOPE.get() or Scope()
        try:
            try:
                with inside(outer._replace(records=Records(attempt))):
                    result = await produce()
            except (Exception, Suspended, BaseExceptionGroup):
                await attempt.finish_tools()
                raise
            await attempt.finish_tools()
            await attempt.check_may_complete()
            return result
        finally:
            attempt.end()

    async def failed(self, next_attempt: int, feedback: str | None, *, is_judged: bool) -> None:
        """Note how the step goes on. What was judged and refused is asked afresh."""
        calls, made = self.log.calls, self._attempt.made
        retired = [id for id in calls if id in made or not calls[id].has_acted] if is_judged else []
        self._forcible.difference_update(retired)
        if retired or (next_attempt, feedback) != (self.log.attempt, self.log.feedback):
            await self.log.write(attempt=next_attempt, feedback=feedback, retired=retired)

    def not_journalled(self, usage: Usage, cost: float | None) -> tuple[Usage, float | None]:
        """What is left of a step's totals, since its checkpoints have counted the rest."""
        counted: dict[str, Any] = asdict(self.log.usage)
        left = Usage(**{name: max(0, count - counted[name]) for name, count in asdict(usage).items()})
        return left, None if cost is None else max(0.0, round(cost - math.fsum(self.log.costs), 12))
