"""The scheduler's backend inside a workflow: each step is an activity."""

import asyncio
import contextlib
from dataclasses import asdict, fields
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from tramai.flow.define.graph import Graph
from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.flow.schedule.history import History
from tramai.flow.schedule.step import Step
from tramai.flow.temporal import wire
from tramai.flow.temporal.outbox import Handle, Outbox
from tramai.flow.values import Json

ATTEMPTS = 3  # for lost workers only. With no cap, a stage that blocks its loop would repeat for ever.
_HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_NO_TIMEOUT = timedelta(days=3650)  # Temporal wants one, but a stage's timeout is the stage_runner's
# Temporal terminates a workflow at 51,200 events or 50 MB. The rest is for steps that have started.
_MAX_EVENTS, _MAX_BYTES = 40_000, 40_000_000
# A workflow task has 2 s to start its activities, and 2,000 pending ones stall a run.
_MAX_AT_ONCE = 256


class ActivityBackend:
    """`common` goes to every step's activity."""

    def __init__(self, graph: Graph, history: History, outbox: Outbox, common: dict[str, Json]) -> None:
        self._graph, self._history, self._outbox, self._common = graph, history, outbox, common
        # Events that are in an activity's result, and so need no logging. Held, so that no id is reused.
        self._returned: dict[int, Event] = {}
        self._turns = asyncio.Semaphore(_MAX_AT_ONCE)
        history.on_event = self._keep

    def now(self) -> float:
        return workflow.time()

    async def commit(self) -> None:
        """Nothing to wait for: a replay of the workflow makes the same events again."""

    async def perform(self, step: Step) -> Event:
        async with self._turns:
            return await self._perform(step)

    async def _perform(self, step: Step) -> Event:
        info = workflow.info()
        size = info.get_current_history_size() + self._outbox.unsent
        if info.get_current_history_length() > _MAX_EVENTS or size > _MAX_BYTES:
            message = (
                f"The run's history on Temporal has passed {_MAX_EVENTS:,} events or {_MAX_BYTES:,} bytes. "
                "Split the work into several runs."
            )
            return self._failed(step, Failure("max_steps", step.id, message))
        work = self._graph.locate(step.stage)[1].work
        once = work is not None and not work.settings.rerun
        values = {field.name: getattr(step, field.name) for field in fields(step)}
        handle = await self._outbox.start(
            wire.STEP,
            self._outbox.pack(step.id, values | self._common),
            activity_id=wire.short_id(step.id),  # or a changed route would be given another stage's result
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1 if once else ATTEMPTS),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        started_at = info.get_current_history_length()
        try:
            await workflow.wait([handle])
        except asyncio.CancelledError:
            await _stop(handle, started_at)
            if not handle.cancelled() and handle.exception() is None:
                self._history.add(self._take(handle.result()))  # it may have finished first
            raise
        try:
            return self._take(handle.result())
        except ActivityError as error:
            return self._failed(step, _failure(step, error, once))

    def _take(self, result: bytes) -> Event:
        """Add all of a step's events but the last, which is given."""
        events = wire.events_in(result)
        self._returned.update({id(event): event for event in events})
        for event in events[:-1]:
            self._history.add(event)
        return events[-1]

    def _keep(self, event: Event) -> None:
        if self._returned.pop(id(event), None) is None:
            self._outbox.add(event)

    def _failed(self, step: Step, failure: Failure) -> Event:
        return Event("step.failed", self.now(), step.id, step.stage, {"failure": asdict(failure)})


async def _stop(handle: Handle, started_at: int) -> None:
    """Cancel an activity and wait for its end, so that a resume never runs beside it."""
    # Cancelled in the workflow task that started it, it would never be sent, nor its piece of the log.
    while workflow.info().get_current_history_length() == started_at:
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.sleep(0.001)
    handle.cancel()
    while not handle.done():
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.wait([handle])


def _failure(step: Step, error: ActivityError, once: bool) -> Failure:
    cause = error.cause
    if isinstance(cause, ApplicationError) and cause.type == "RunError":  # before the stage began
        return Failure("stage_error", step.id, cause.message, True, cause.type)
    lost = f"The stage's worker stopped, or its event loop was blocked ({cause})"
    if once:
        message = f"{lost}. The stage may have had its effect. If not, resume with force=True."
        return Failure("outcome_unknown", step.id, message)
    return Failure("stage_error", step.id, f"{lost}, in each of {ATTEMPTS} attempts.", True)
