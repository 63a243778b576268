"""The caller's requests to Temporal: finding, starting, resuming and waiting for a run's workflow."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from pydantic_core import to_json
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from tramai.core.errors import StoreError
from tramai.core.protocols.memory import scoped
from tramai.flow import lifecycle
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event, fields_of
from tramai.flow.live import Listener, feeding
from tramai.flow.results import RunError
from tramai.flow.stores.base import RunKey, RunSummary
from tramai.flow.temporal import wire
from tramai.flow.temporal.listing import Wanted, list_workflows
from tramai.flow.temporal.reader import HistoryReader
from tramai.flow.values import restored


class TaskQueue:
    """The workflows of one task queue. Each is reached through a reader of its history."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._task_queue = client, name
        self._prefix = f"tramai:{scoped(None, name)}:"  # of its workflows' ids

    def reader(self, key: RunKey) -> HistoryReader:
        """One that has read nothing yet."""
        return HistoryReader(self._client, self._id(key))

    async def page(self, wanted: Wanted, limit: int, before: RunKey | None) -> list[RunSummary]:
        last = None if before is None else (await self.read(before)).handle.id
        return await list_workflows(self._client, self._task_queue, self._prefix, wanted, limit, last)

    async def begin(self, graph: Graph, key: RunKey, opening: Event, reader: HistoryReader) -> None:
        """Start the workflow, or check that the one that has the id is the same run."""
        if not reader.events:
            try:
                handle = await self._client.start_workflow(
                    wire.WORKFLOW,
                    start_message(key, opening),
                    id=self._id(key),
                    task_queue=self._task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,  # after a refusal
                )
            except WorkflowAlreadyStartedError:
                await reader.read()
            else:
                reader.handle = self._client.get_workflow_handle(handle.id, run_id=handle.result_run_id)
                return
        lifecycle.check_same_run(
            graph, key.run_id, reader.history, restored(opening.data, "input"), opening.data["session_id"]
        )

    async def find(self, key: RunKey) -> HistoryReader | None:
        reader = self.reader(key)
        with unless_missing():
            await reader.read()
        return reader if reader.events and reader.refusal is None else None

    async def read(self, key: RunKey) -> HistoryReader:
        if (reader := await self.find(key)) is None:
            raise key.unknown()
        return reader

    def _id(self, key: RunKey) -> str:
        return wire.workflow_id(self._prefix, *key)


def start_message(key: RunKey, opening: Event) -> bytes:
    return to_json({"version": wire.VERSION, **key._asdict(), "opening": fields_of(opening)})


def is_due(reader: HistoryReader) -> bool:
    """Whether a paused run's time has come, so that a worker is about to take it up."""
    due = reader.history.due
    return reader.history.status == "paused" and due is not None and time.time() >= due


def is_unattended(reader: HistoryReader) -> bool:
    begun = next(each for each in reversed(reader.events) if each.kind in ("run.started", "run.resumed"))
    return wire.UNATTENDED in begun.data


def answer_lines(reader: HistoryReader, events: list[Event]) -> bytes:
    lines = wire.event_lines(events)
    if problem := wire.size_problem("The answers", lines, events):
        raise RunError(problem)
    if reader.version > 1:
        return lines
    # A replay of version 1 has worked each pause's value out again, so tell it what was really shown.
    requests = reader.history.requests
    told = wire.event_lines(
        replace(each, data=each.data | {wire.SHOWN: requests[each.step_id].data})
        if each.step_id in requests
        else each
        for each in events
    )
    return lines if wire.size_problem("", told) else told


async def send_resumption(key: RunKey, reader: HistoryReader, events: list[Event]) -> None:
    events[0].data["version"] = wire.VERSION
    lines = answer_lines(reader, events)
    resumes = sum(event.kind == "run.resumed" for event in reader.events)
    if reader.obstacle is not None:  # Temporal takes no update until a worker is past it
        await reader.follow(lambda: reader.obstacle is None)
    try:
        await reader.handle.execute_update(wire.RESUME, args=[resumes, lines])
    except WorkflowUpdateFailedError:
        raise key.busy() from None
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:  # it has ended since it was read
            raise key.busy() from None
        await reader.read()
        raise reader.obstacle or error from None


async def wait_for_ending(reader: HistoryReader, on_event: Listener | None) -> None:
    """Until the run's next ending."""
    last = reader.history.ending
    async with feeding(on_event) as show:
        await reader.follow(lambda: reader.history.ending not in (None, last), show)
    if reader.refusal is not None:
        raise reader.refusal
    if reader.history.ending is None:
        raise StoreError(f"The workflow {reader.handle.id!r} closed, but its history lacks the run's end.")


@contextlib.contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@contextlib.contextmanager
def reaching_temporal() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise StoreError(f"A request to Temporal failed ({error.status.name}): {error.message}") from error
