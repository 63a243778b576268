"""What the scheduler asks of the place where a run goes on."""

from collections.abc import Callable
from typing import Protocol

from tramai.flow.events import Event
from tramai.flow.schedule.routing import Record
from tramai.flow.schedule.step import Step


class Backend(Protocol):
    records_values: bool  # false only in a Temporal workflow that the first release began

    def now(self) -> float: ...

    async def perform(self, step: Step) -> Event:
        """Run a stage, with its retries, and give its `step.completed`, `step.failed` or `step.waiting`."""

    async def decide(self, step_id: str, work: Callable[[], Record]) -> Record:
        """The result of `work`, which calls route functions. A replay of a workflow must not call it."""

    async def arrivals(self) -> list[Event]:
        """The events for the answers and the times that have come."""

    async def commit(self) -> None:
        """Return once every event that was added to the history is durable."""
