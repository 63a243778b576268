"""Lists runs by Temporal's own attributes, so that the server needs no set-up."""

import asyncio
import re
from typing import NamedTuple

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from tramai.flow.events import STATUS_AFTER
from tramai.flow.stores.base import OPEN, RunSummary
from tramai.flow.temporal import wire
from tramai.flow.temporal.reader import HistoryReader

_AT_ONCE = 16  # histories that are read side by side
_PLAIN = re.compile(r"[\w .:/-]+", re.ASCII)
_KEPT_OF_A_LONG_ID = 30


class Wanted(NamedTuple):
    namespace: str | None
    status: str | None
    flow: str | None

    def may_be(self, workflow: WorkflowExecution) -> bool:
        is_open = workflow.status == WorkflowExecutionStatus.RUNNING
        return self.status is None or is_open == (self.status in OPEN)

    def is_(self, run: RunSummary) -> bool:
        return (
            run.namespace == self.namespace
            and self.status in (None, run.status)
            and self.flow in (None, run.flow)
        )


async def list_workflows(
    client: Client, task_queue: str, prefix: str, wanted: Wanted, limit: int, before: str | None
) -> list[RunSummary]:
    """`prefix` begins the workflow ids of one task queue, and `before` is such an id."""
    query = f"WorkflowType = '{wire.WORKFLOW}'"
    if _PLAIN.fullmatch(task_queue):  # any other name stays out of the query, and `prefix` tells alone
        query += f" AND TaskQueue = '{task_queue}'"
    listed = client.list_workflows(query)  # servers differ in their order, so all are sorted here
    own = [each async for each in listed if each.id.startswith((prefix, f"{prefix[:_KEPT_OF_A_LONG_ID]}~"))]
    own.sort(key=lambda each: (each.start_time, each.id), reverse=True)
    if before is not None:
        last = await client.get_workflow_handle(before).describe()
        own = [
            each
            for each in own
            if each.id != before and (each.start_time, each.id) < (last.start_time, before)
        ]
    own = [each for each in own if wanted.may_be(each)]
    runs: list[RunSummary] = []
    for start in range(0, len(own), _AT_ONCE):
        found = await asyncio.gather(
            *(_summary(client, prefix, each) for each in own[start : start + _AT_ONCE])
        )
        runs += [run for run in found if run is not None and wanted.is_(run)]
        if len(runs) >= limit:
            break
    return runs[:limit]


async def _summary(client: Client, prefix: str, workflow: WorkflowExecution) -> RunSummary | None:
    reader = HistoryReader(client, workflow.id, workflow.run_id)
    try:
        await reader.read()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # past its retention
            raise
    if (
        not reader.events
        or reader.refusal
        or workflow.id != wire.workflow_id(prefix, reader.namespace, reader.run_id)
    ):
        return None
    history, opening = reader.history, reader.history.opening
    updated = next(each.time for each in reversed(reader.events) if each.kind in STATUS_AFTER)
    return RunSummary(
        reader.run_id,
        opening.data["flow"],
        history.status,
        opening.time,
        updated,
        namespace=reader.namespace,
        metadata=opening.data.get("metadata", {}),
        due=history.due if history.status == "paused" else None,
    )
