"""The scheduler's backend inside a workflow: each step is an activity."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from tramai.flow.define.graph import Graph
from tramai.flow.define.outlines import Outline
from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.flow.schedule.history import History
from tramai.flow.schedule.routing import Record
from tramai.flow.schedule.step import Step
from tramai.flow.schedule.waits import arrivals
from tramai.flow.temporal import wire
from tramai.flow.temporal.decisions import Decisions
from tramai.flow.temporal.outbox import Handle, Outbox
from tramai.flow.values import Json
from tramai.flow.values.marks import marks_of

ATTEMPTS = 3  # for lost workers only. With no cap, a stage that blocks its loop would repeat for ever.
_HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_NO_TIMEOUT = timedelta(days=3650)  # Temporal wants one, but a stage's timeout is the stage_runner's
# Temporal terminates a workflow at 51,200 events or 50 MB. The rest is for steps that have started.
_MAX_EVENTS, _MAX_BYTES = 40_000, 40_000_000
_MAX_SPARE_EVENTS, _MAX_SPARE_BYTES = 8_000, 5_000_000  # so that what fitted under version 1 still does
_MAX_UPDATES = 2_000  # Temporal's limit. Each checkpoint and each resume is one.
_KEPT_FOR_RESUMES = 100
# A workflow task has 2 s to start its activities, and 2,000 pending ones stall a run.
_MAX_AT_ONCE = 256

# These go in an argument of their own. The size of the first decides how version 1 starts its activities.
_LATER_FIELDS = ("checkpoints", "answers", "force")
MARKED_FIELDS = ("input", "flow_input", "received")


def flow_of(start: dict[str, Json]) -> dict[str, Json]:
    """What a worker finds a run's flow by."""
    began = start["opening"].data
    return {
        key: began[key] for key in ("flow", "version", "fingerprint", "spec", "signature") if key in began
    }


class ActivityBackend:
    """`start` is the workflow's input. `has_news` is set when the workflow should look at what waits."""

    def __init__(self, graph: Graph, history: History, outbox: Outbox, start: dict[str, Json]) -> None:
        self._graph, self._history, self._outbox = graph, history, outbox
        self.records_values = start["version"] > 1
        self.trace: str | None = history.trace  # the span of the latest `run` or `resume`
        self.inbox: list[Event] = []  # answers that are not taken up yet
        self.has_news = False
        self._common = {"flow": flow_of(start), "namespace": start["namespace"]}
        self._outline = None if self.records_values else Outline(history.opening.data["graph"]).digest()
        self._decisions = Decisions(outbox)
        # Events that are in an activity's result, and so need no logging. Held, so that no id is reused.
        self._returned: dict[int, Event] = {}
        self._marks: dict[int, tuple[Json, list[Json]]] = {}  # by the value's identity
        self._turns = asyncio.Semaphore(_MAX_AT_ONCE)
        self._tickets = itertools.count()
        self._recording: set[int] = set()  # the tickets of the activities that may record checkpoints
        self.updates = 0
        history.on_event = self._keep

    def now(self) -> float:
        return workflow.time()

    async def commit(self) -> None:
        """Nothing to wait for: a replay of the workflow makes the same events again."""

    async def decide(self, step_id: str, work: Callable[[], Record]) -> Record:
        return await self._decisions.of(step_id, work) if self.records_values else work()

    async def arrivals(self) -> list[Event]:
        answers, self.inbox = self.inbox, []
        if events := arrivals(self._history, answers, self.now()):
            self._outbox.is_awaited = self.has_news = True
        return events

    async def perform(self, step: Step) -> Event:
        async with self._turns:
            work = self._graph.locate(step.stage)[1].work
            assert work is not None
            try:
                if step.uses_checkpoints(work.settings.checkpoint):
                    return await self._with_checkpoints(step)
                return await self._perform(step, ATTEMPTS if work.settings.rerun else 1)
            except ActivityError as error:
                return self._failed(step, _failure(step, error, not work.settings.rerun))

    def limit_problem(self) -> str | None:
        info, outbox = workflow.info(), self._outbox
        events = info.get_current_history_length() - min(outbox.spare_events, _MAX_SPARE_EVENTS)
        size = info.get_current_history_size() + outbox.unsent - min(outbox.spare_bytes, _MAX_SPARE_BYTES)
        if events <= _MAX_EVENTS and size <= _MAX_BYTES:
            return None
        return (
            f"The run's history on Temporal has passed {_MAX_EVENTS:,} events or {_MAX_BYTES:,} bytes. "
            "Split the work into several runs."
        )

    def check_checkpoint(self, ticket: int) -> None:
        if ticket not in self._recording:
            raise ApplicationError("This worker has lost its step.", type="RunError")
        if problem := self._updates_problem(_MAX_UPDATES - _KEPT_FOR_RESUMES) or self.limit_problem():
            raise ApplicationError(problem, type="max_steps")

    def pause_problem(self) -> str | None:
        """Why the run must not wait: Temporal could not take what ends the wait."""
        if not self.records_values:  # a replay of version 1 must come to the pauses that it has had
            return None
        return self._updates_problem(_MAX_UPDATES) or self.limit_problem()

    def _updates_problem(self, most: int) -> str | None:
        if self.updates < most:
            return None
        return (
            f"A run on Temporal may have {most:,} checkpoints and resumes. Split the work into several runs."
        )

    async def _with_checkpoints(self, step: Step) -> Event:
        """Temporal's own retry would give each attempt the checkpoints that the first had, and no ticket."""
        for attempt in itertools.count(1):
            self._recording.add(ticket := next(self._tickets))
            try:
                return await self._perform(step, 1, ticket=ticket)
            except ActivityError:
                if attempt >= ATTEMPTS:
                    raise
            finally:
                self._recording.discard(ticket)
            await workflow.sleep(attempt)
            checkpoints = tuple(self._history.checkpoints.get(step.id, ()))
            step = replace(step, checkpoints=checkpoints, force=False)
        raise AssertionError

    async def _perform(self, step: Step, attempts: int, **more: Json) -> Event:
        if problem := self.limit_problem():
            return self._failed(step, Failure("max_steps", step.id, problem))
        values = {field.name: getattr(step, field.name) for field in fields(step)}
        later = {name: values.pop(name) for name in _LATER_FIELDS}
        later |= {f"{name}_marks": self._marks_of(values[name]) for name in MARKED_FIELDS}
        later |= {"trace": self.trace, "outline": self._outline}
        later["metadata"] = self._history.opening.data.get("metadata")
        packed = self._outbox.pack(step.id, values | self._common)
        packed_later = self._outbox.pack(step.id, {name: each for name, each in later.items() if each} | more)
        self._outbox.spare_bytes += len(packed_later)
        handle = await self._outbox.start(
            wire.STEP,
            packed,
            packed_later,
            activity_id=wire.short_id(step.id),  # or a changed route would be given another stage's result
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=attempts),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        started_at = workflow.info().get_current_history_length()
        try:
            await workflow.wait([handle])
        except asyncio.CancelledError:
            await _stop(handle, started_at)
            if not handle.cancelled() and handle.exception() is None:
                self._history.add(self._take(handle.result()))  # it may have finished first
            raise
        return self._take(handle.result())

    def _marks_of(self, value: Json) -> list[Json]:
        if id(value) not in self._marks:
            self._marks[id(value)] = value, marks_of(value)
        return self._marks[id(value)][1]

    def _take(self, result: bytes) -> Event:
        """Add all of a step's events but the last, which is given."""
        events = wire.events_in(result)
        self._outbox.spare_bytes += wire.marks_size(events)
        self._returned.update({id(event): event for event in events})
        for event in events[:-1]:
            self._history.add(event)
        return events[-1]

    def add_recorded(self, event: Event) -> None:
        """Add an event that the workflow's history has already, as the argument of an update."""
        self._returned[id(event)] = event
        self._history.add(event)

    def _keep(self, event: Event) -> None:
        if self._returned.pop(id(event), None) is None:
            self._outbox.add(event)
        if self.records_values and event.kind in ("step.paused", "step.sleeping"):
            self._outbox.is_awaited = self.has_news = True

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
