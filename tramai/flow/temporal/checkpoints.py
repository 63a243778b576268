"""An activity's side of checkpoints: each is an update, so it is in the history before the call goes on."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import asdict
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from tramai.concurrency.tasks import stop
from tramai.flow.events import Event
from tramai.flow.results import Failure, RunError
from tramai.flow.schedule.step import Step
from tramai.flow.temporal import wire


class Checkpoints:
    """The workflow takes them under `ticket` only while it counts on this activity."""

    def __init__(self, ticket: int | None) -> None:
        info = activity.info()
        self._ticket = ticket
        self._workflow = activity.client().get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        self._refusal: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def record(self, event: Event) -> None:
        lines = wire.event_lines([event])
        try:
            if problem := wire.size_problem("A checkpoint", lines):
                raise ApplicationError(problem, type="max_steps")
            await self._workflow.execute_update(wire.CHECKPOINT, args=[lines, self._ticket])
        except (WorkflowUpdateFailedError, RPCError, ApplicationError) as error:
            if not self._refusal.done():
                self._refusal.set_result(
                    error.cause if isinstance(error, WorkflowUpdateFailedError) else error
                )
            raise RunError(f"The checkpoint was not recorded. {self._refusal.result()}") from None

    async def guarding(self, work: Coroutine[Any, Any, Event], step: Step) -> Event:
        """Run a step, and stop it once a checkpoint is refused, whatever its stage makes of the error."""
        if self._ticket is None:
            return await work
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self._refusal]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(task)
        if not self._refusal.done():
            return task.result()
        error = self._refusal.result()
        if not isinstance(error, ApplicationError) or error.type != "max_steps":
            raise error  # the workflow, if it still waits, takes this for a lost worker
        failure = asdict(Failure("max_steps", step.id, error.message))
        return Event("step.failed", time.time(), step.id, step.stage, {"failure": failure})
