"""The workflow: one run, which stays open while it is paused or has failed."""

import asyncio
import zlib
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from pydantic_core import from_json, to_json
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from tramai.core.protocols.memory import scoped
from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.flow.schedule.history import History
from tramai.flow.schedule.scheduler import Scheduler
from tramai.flow.temporal import wire
from tramai.flow.temporal.backend import ATTEMPTS, ActivityBackend
from tramai.flow.temporal.outbox import Outbox

FIND_GRAPH = "tramai.find_graph"  # the worker's function for that


# The sandbox would import the flows' modules afresh, and their types would no longer be the worker's.
@workflow.defn(name=wire.WORKFLOW, sandboxed=False)
class FlowWorkflow:
    def __init__(self) -> None:
        self._history, self._outbox = History(), Outbox()
        self._resumes = 0
        self._force = False
        self._cancel_reason: str | None = None

    @workflow.run
    async def run(self, payload: bytes) -> bytes:
        start, history = wire.read_start(payload), self._history
        began = start["opening"].data
        flow = {key: began[key] for key in ("flow", "version", "fingerprint", "spec")}
        session_key = began["session_id"] and scoped(start["namespace"], began["session_id"])
        try:
            began["session"] |= from_json(await self._call(wire.OPEN, flow=flow, session_key=session_key))
        except ActivityError as error:
            raise error.cause or error from None
        # On a worker without the flow this fails only the workflow task, so the run is kept.
        graph = workflow.extern_functions()[FIND_GRAPH](flow)
        history.add(start["opening"])
        common = {"flow": flow, "namespace": start["namespace"]}
        backend = ActivityBackend(graph, history, self._outbox, common)
        while True:
            scheduler = Scheduler(graph, start["run_id"], history, backend, force=self._force)
            history.add(await self._stretch(scheduler, session_key))
            if history.status in ("paused", "failed"):
                # With this id, a replay that comes to other questions is refused.
                await self._outbox.flush(
                    f"wait {self._resumes} {zlib.crc32(to_json(sorted(history.requests)))}"
                )
                await workflow.wait_condition(lambda: history.status == "running" or self._is_cancelled())
            if self._is_cancelled() and history.status not in ("completed", "cancelled"):
                history.add(Event("run.cancelled", workflow.time(), data={"reason": self._cancel_reason}))
            if history.status != "running":
                return await self._outbox.close()

    @workflow.update(name=wire.RESUME)
    def resume(self, resumes: int, lines: bytes) -> None:
        events = wire.events_in(lines)
        self._resumes, self._force = resumes + 1, events[0].data["force"]
        for event in events:
            self._history.add(event)

    @resume.validator
    def check_resume(self, resumes: int, lines: bytes) -> None:
        """The runner checked the answers against the run as it was after `resumes` resumes."""
        if (
            resumes != self._resumes
            or self._history.status not in ("paused", "failed")
            or self._is_cancelled()
        ):
            raise ApplicationError("The run has moved on.", type="RunBusyError")

    @workflow.signal(name=wire.CANCEL)
    def cancel(self, reason: str) -> None:
        if self._cancel_reason is None:
            self._cancel_reason = reason

    def _is_cancelled(self) -> bool:
        return self._cancel_reason is not None

    async def _stretch(self, scheduler: Scheduler, session_key: str | None) -> Event:
        task = asyncio.create_task(scheduler.run())
        await workflow.wait_condition(lambda: task.done() or self._is_cancelled())
        if task.cancel():
            await workflow.wait([task])
        if task.cancelled():
            return scheduler.ending("run.cancelled", reason=self._cancel_reason)
        ending = task.result()
        if ending.kind == "run.completed" and session_key is not None and scheduler.root.touched:
            changed, removed = scheduler.root.writes()
            try:
                await self._call(wire.SAVE, session_key=session_key, changed=changed, removed=removed)
            except ActivityError as error:
                message = f"The session was not saved, so resume the run. {error.cause}"
                failure = Failure("stage_error", "END", message, True, "StoreError")
                return scheduler.ending("run.failed", failure=asdict(failure))
        return ending

    async def _call(self, activity: str, **fields: Any) -> bytes:
        handle = await self._outbox.start(
            activity,
            self._outbox.pack(f"{activity} {self._resumes}", fields),
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_attempts=ATTEMPTS),
        )
        return await handle
