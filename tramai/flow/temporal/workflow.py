"""The workflow: one run, which stays open while it is paused or has failed."""

import asyncio
import math
import zlib
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from pydantic_core import from_json, to_json
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from tramai.core import logs
from tramai.core.protocols.memory import scoped
from tramai.flow.define.outlines import Outline
from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.flow.schedule.history import History, request_id
from tramai.flow.schedule.scheduler import Scheduler
from tramai.flow.schedule.waits import arrivals
from tramai.flow.temporal import wire
from tramai.flow.temporal.backend import ATTEMPTS, ActivityBackend, flow_of
from tramai.flow.temporal.outbox import Outbox

FIND_GRAPH = "tramai.find_graph"  # the worker's function for that

_LINGER = 0.3  # seconds that a request or an answer may wait for an activity to carry it into the history
_LONGEST_TIMER = 50 * 365 * 86_400  # Temporal refuses one of centuries. After this, the next is set.


# The sandbox would import the flows' modules afresh, and their types would no longer be the worker's.
@workflow.defn(name=wire.WORKFLOW, sandboxed=False)
class FlowWorkflow:
    _backend: ActivityBackend

    @workflow.init
    def __init__(self, payload: bytes) -> None:
        self._start = wire.read_start(payload)
        self._history, self._outbox = History(), Outbox(self._start["version"])
        self._resumes = 0
        self._force = False
        self._cancel_reason: str | None = None
        self._alarms: set[float] = set()

    @workflow.run
    async def run(self, payload: bytes) -> bytes:
        start, history = self._start, self._history
        began, flow = start["opening"].data, flow_of(start)
        session_key = began["session_id"] and scoped(start["namespace"], began["session_id"])
        try:
            began["session"] |= from_json(await self._call(wire.OPEN, flow=flow, session_key=session_key))
        except ActivityError as error:
            raise error.cause or error from None
        # On a worker without the flow this fails only the workflow task, so the run is kept.
        outline = {} if "signature" in flow else {"outline": Outline(began["graph"]).digest()}
        graph = workflow.extern_functions()[FIND_GRAPH](flow | outline)
        history.add(start["opening"])
        self._backend = ActivityBackend(graph, history, self._outbox, start)
        while history.status == "running":
            scheduler = Scheduler(graph, start["run_id"], history, self._backend, force=self._force)
            ending = await self._stretch(scheduler, session_key)
            if ending.kind in ("run.paused", "run.failed"):
                history.add(ending)
                # With this id, a replay that comes to other questions is refused.
                await self._outbox.flush(
                    f"wait {self._resumes} {zlib.crc32(to_json(sorted(history.requests)))}"
                )
                await self._rest()
                if not self._is_cancelled():
                    continue
                ending = Event("run.cancelled", workflow.time(), data={"reason": self._cancel_reason})
            if ending.kind == "run.cancelled" and history.children:
                await self._cancel_children()
            history.add(ending)
        return await self._outbox.close()

    @workflow.update(name=wire.RESUME)
    def resume(self, resumes: int, lines: bytes) -> None:
        resumed, *others = wire.events_in(lines)
        self._backend.updates += 1
        if resumed.data.pop("version", 1) == 1:  # which ran a failed `rerun=False` stage again without force
            self._history.failed.clear()
        self._resume(resumed)
        for event in others:
            self._history.add(self._without_shown(event))

    @resume.validator
    def check_resume(self, resumes: int, lines: bytes) -> None:
        """The runner checked the answers against the run as it was after `resumes` resumes."""
        history = self._history
        answers = [event for event in wire.events_in(lines) if event.kind == "step.answered"]
        if (
            resumes != self._resumes
            or history.status not in ("paused", "failed")
            or self._is_cancelled()
            or self._backend.inbox
            or any(request_id(answer) not in history.requests for answer in answers)
        ):
            raise ApplicationError("The run has moved on.", type="RunBusyError")

    @workflow.update(name=wire.CHECKPOINT)
    def checkpoint(self, lines: bytes, ticket: int) -> None:
        self._backend.updates += 1
        self._backend.add_recorded(*wire.events_in(lines))

    @checkpoint.validator
    def check_checkpoint(self, lines: bytes, ticket: int) -> None:
        self._backend.check_checkpoint(ticket)

    @workflow.signal(name=wire.ANSWER)
    def answer(self, lines: bytes) -> None:
        """A signal is kept while no worker runs, and Temporal allows more of them than of updates."""
        self._backend.inbox += map(self._without_shown, wire.events_in(lines))
        self._backend.has_news = True

    @workflow.signal(name=wire.CANCEL)
    def cancel(self, reason: str) -> None:
        if self._cancel_reason is None:
            self._cancel_reason = reason

    def _is_cancelled(self) -> bool:
        return self._cancel_reason is not None

    def _resume(self, resumed: Event) -> None:
        self._resumes, self._force = self._resumes + 1, resumed.data["force"]
        self._backend.trace = resumed.data.get("trace", self._backend.trace)
        self._history.add(resumed)

    def _without_shown(self, event: Event) -> Event:
        request = self._history.requests.get(request_id(event))
        if (shown := event.data.pop(wire.SHOWN, None)) and request:
            self._history.given[request_id(event)] = replace(request, data=shown)
        return event

    async def _stretch(self, scheduler: Scheduler, session_key: str | None) -> Event:
        if failure := await self._take_up(scheduler):
            return scheduler.ending("run.failed", failure=asdict(failure))
        if self._history.is_past_deadline(workflow.time()):
            return Event("run.cancelled", workflow.time(), data={"reason": self._cancel_reason})
        task = asyncio.create_task(scheduler.run())
        failure = await self._attend(scheduler, task)
        if task.cancel():
            await workflow.wait([task])
        if task.cancelled() and failure:
            return scheduler.ending("run.failed", failure=asdict(failure))
        if task.cancelled():
            return scheduler.ending("run.cancelled", reason=self._cancel_reason)
        ending = task.result()
        if ending.kind == "run.paused" and (problem := self._backend.pause_problem()):
            waiting = next(iter((self._history.requests or self._history.sleeps).values()))
            failure = Failure("max_steps", waiting.step_id or "", problem)
            return scheduler.ending("run.failed", failure=asdict(failure))
        if ending.kind == "run.completed" and session_key is not None and scheduler.root.touched:
            changed, removed = scheduler.root.writes()
            try:
                await self._call(wire.SAVE, session_key=session_key, changed=changed, removed=removed)
            except ActivityError as error:
                message = f"The session was not saved, so resume the run. {error.cause}"
                failure = Failure("stage_error", "END", message, True, "StoreError")
                return scheduler.ending("run.failed", failure=asdict(failure))
        return ending

    async def _attend(self, scheduler: Scheduler, task: asyncio.Task[Event]) -> Failure | None:
        """Pass answers and times on to the scheduler, until it ends or has to be stopped."""
        backend, outbox, flush_at = self._backend, self._outbox, math.inf
        while True:
            self._set_alarm(self._history.due)
            await workflow.wait_condition(lambda: task.done() or self._is_cancelled() or backend.has_news)
            if task.done() or self._is_cancelled():
                return None
            backend.has_news = False
            if not outbox.is_awaited:
                flush_at = math.inf
            elif flush_at == math.inf:
                self._set_alarm(flush_at := workflow.time() + _LINGER)
                outbox.spare_events += 5
            elif workflow.time() >= flush_at:
                await outbox.flush()
                flush_at, outbox.spare_events = math.inf, outbox.spare_events + 6
            else:
                self._set_alarm(flush_at)
            if not task.done() and (failure := await self._take_up(scheduler)):
                return failure

    async def _take_up(self, scheduler: Scheduler) -> Failure | None:
        """Gives a failure if answers have taken the run past its limits."""
        if self._history.is_past_deadline(workflow.time()):
            self.cancel("deadline")
        events = await self._backend.arrivals()
        scheduler.take_up(events)
        problem = self._backend.limit_problem() if events else None
        return Failure("max_steps", events[0].step_id or "", problem) if problem else None

    async def _rest(self) -> None:
        """Wait until a paused or failed run is resumed or cancelled. A paused one resumes by itself."""
        history, backend = self._history, self._backend

        def is_over() -> bool:
            return history.status == "running" or self._is_cancelled()

        while not is_over():
            backend.has_news, now = False, workflow.time()
            events = arrivals(history, backend.inbox, now)
            if history.status == "paused" and (events or history.is_past_deadline(now)):
                return self._resume(Event("run.resumed", now, data={"force": False, wire.UNATTENDED: True}))
            backend.inbox = []
            if answers := [event for event in events if event.kind == "step.answered"]:
                for answer in answers:
                    history.add(answer)
                await self._outbox.flush()
            if history.status == "paused":
                self._set_alarm(history.due)
            await workflow.wait_condition(lambda: is_over() or backend.has_news)

    def _set_alarm(self, time: float | None) -> None:
        """Make sure of a timer by `time`. None is cancelled, as that would add to the history too."""
        if time is None or time >= min(self._alarms, default=math.inf):
            return

        def ring() -> None:
            self._alarms.discard(time)
            self._backend.has_news = True

        self._alarms.add(time)
        asyncio.get_running_loop().call_later(
            min(max(time - workflow.time(), 0) + 0.001, _LONGEST_TIMER), ring
        )

    async def _cancel_children(self) -> None:
        fields = {"run_id": self._start["run_id"], "children": self._history.children}
        try:
            await self._call(wire.CANCEL_CHILDREN, **fields, reason=self._cancel_reason)
        except ActivityError as error:
            if not workflow.unsafe.is_replaying():
                logs.log(logs.ERROR, "tramai.children_not_cancelled", run_id=fields["run_id"], exc_info=error)

    async def _call(self, activity: str, **fields: Any) -> bytes:
        handle = await self._outbox.start(
            activity,
            self._outbox.pack(f"{activity} {self._resumes}", fields),
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_attempts=ATTEMPTS),
        )
        return await handle
