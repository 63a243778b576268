"""`TemporalRunner`: starts runs on Temporal, and waits for what the workers make of them."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import to_json
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.protocols.memory import scoped
from tramai.flow import lifecycle
from tramai.flow.events import Event, Recording
from tramai.flow.flow import Flow, In, Out
from tramai.flow.journal import Journal
from tramai.flow.live import Listener, feeding
from tramai.flow.results import Failed, Failure, RunError, RunResult
from tramai.flow.stores.base import RunKey
from tramai.flow.temporal import wire
from tramai.flow.temporal.checks import check_connection, graph_of
from tramai.flow.temporal.reader import HistoryReader

_MAX_REASON = 4000


class TemporalRunner:
    """Runs belong to the task queue and the current namespace. They go on if the caller stops waiting."""

    def __init__(self, client: Client, *, task_queue: str, recording: Recording = "events") -> None:
        check_connection(client, task_queue)
        self._client, self._task_queue, self._recording = client, task_queue, _checked(recording)

    async def run(
        self,
        flow: Flow[In, Out],
        input: In,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        session: Mapping[str, Any] | None = None,
        recording: Recording | None = None,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Run `flow` until it ends or pauses. A known `run_id` gives its result, or waits for it."""
        graph, key = graph_of(flow), lifecycle.run_key(lifecycle.new_run_id(run_id))
        level, values = _checked(recording or self._recording), lifecycle.session_defaults(session)
        if session_id is not None:
            lifecycle.checked_id("session_id", session_id)
        data = lifecycle.read_input(graph, key.run_id, input)
        if isinstance(data, Failed):
            return data
        opening = lifecycle.opening(graph, data, values, session_id, level, time.time())
        start = to_json({"version": wire.VERSION, **key._asdict(), "opening": opening})
        if problem := wire.size_problem("The flow's input, session and definition", start):
            return Failed(Failure("invalid_input", "START#1", problem), run_id=key.run_id)
        with _reaching_temporal():
            reader = None if run_id is None else await self._find(key)
            reader = reader or await self._start(key, start)
            if reader.events:
                lifecycle.check_same_run(graph, key.run_id, reader.history, data, session_id)
            if reader.history.ending is None:
                await _wait(reader, on_event)
        return lifecycle.result_of(graph, key.run_id, reader.history)

    async def resume(
        self,
        flow: Flow[Any, Out],
        run_id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        force: bool = False,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Go on with a paused or failed run. `force` reruns a stage of unknown outcome."""
        graph, key, answers = graph_of(flow), lifecycle.run_key(run_id), lifecycle.checked_answers(answers)
        with _reaching_temporal():
            reader = await self._read(key)
            lifecycle.check_same_flow(graph, run_id, reader.history)
            if reader.history.ending is None:
                raise reader.obstacle or key.busy()
            if first := lifecycle.resumption(graph, reader.history, answers, force, time.time()):
                await _send(key, reader, first)
                await _wait(reader, on_event)
        return lifecycle.result_of(graph, run_id, reader.history)

    async def cancel(self, run_id: str, *, reason: str = "") -> None:
        """Stop a run for good, and wait until a worker has. A completed run stays so."""
        with _reaching_temporal():
            reader = await self._read(lifecycle.run_key(run_id))
            with _unless_missing():  # as a closed workflow is
                await reader.handle.signal(wire.CANCEL, str(reason)[:_MAX_REASON])
                await reader.follow(lambda: reader.history.status in ("completed", "cancelled"))

    async def journal(self, run_id: str) -> Journal:
        with _reaching_temporal():
            return Journal(run_id, (await self._read(lifecycle.run_key(run_id))).events)

    async def _start(self, key: RunKey, start: bytes) -> HistoryReader:
        try:
            handle = await self._client.start_workflow(
                wire.WORKFLOW,
                start,
                id=self._id(key),
                task_queue=self._task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,  # after a refusal
            )
        except WorkflowAlreadyStartedError:
            return await self._read(key)
        return HistoryReader(self._client, handle.id, handle.result_run_id)

    async def _find(self, key: RunKey) -> HistoryReader | None:
        reader = HistoryReader(self._client, self._id(key))
        with _unless_missing():
            await reader.read()
        return reader if reader.events and reader.refusal is None else None

    async def _read(self, key: RunKey) -> HistoryReader:
        if (reader := await self._find(key)) is None:
            raise key.unknown()
        return reader

    def _id(self, key: RunKey) -> str:
        return wire.short_id(f"tramai:{scoped(None, self._task_queue)}:{scoped(*key)}")


async def _send(key: RunKey, reader: HistoryReader, events: list[Event]) -> None:
    lines = wire.event_lines(events)
    if problem := wire.size_problem("The answers", lines):
        raise RunError(problem)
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


async def _wait(reader: HistoryReader, on_event: Listener | None) -> None:
    """Until the run's next ending."""
    last = reader.history.ending
    async with feeding(on_event) as show:
        await reader.follow(lambda: reader.history.ending not in (None, last), show)
    if reader.refusal is not None:
        raise reader.refusal
    if reader.history.ending is None:
        raise StoreError(f"The workflow {reader.handle.id!r} closed, but its history lacks the run's end.")


def _checked(recording: str) -> str:
    if recording == "off":
        raise ConfigurationError(
            'Temporal records every run, so recording cannot be "off". Use a FlowRunner.'
        )
    return lifecycle.checked_recording(recording)


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


@contextlib.contextmanager
def _reaching_temporal() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise StoreError(f"A request to Temporal failed ({error.status.name}): {error.message}") from error
