"""`TemporalRunner`: starts runs on Temporal, and waits for what the workers make of them."""

import contextlib
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_json
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from tramai.core.checks import check_number, suggest
from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.protocols.memory import scoped
from tramai.flow import deploys, lifecycle
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event, Recording, fields_of
from tramai.flow.execute.spans import run_span, tracer_among
from tramai.flow.flow import Flow, In, Out
from tramai.flow.journal import Journal
from tramai.flow.live import Listener, feeding
from tramai.flow.results import Failed, Failure, RunError, RunResult
from tramai.flow.stores.base import STATUSES, RunKey, RunSummary
from tramai.flow.temporal import wire
from tramai.flow.temporal.checks import check_connection, graph_of
from tramai.flow.temporal.listing import Wanted, list_workflows
from tramai.flow.temporal.reader import HistoryReader
from tramai.flow.values import restored
from tramai.service.options import CURRENT

_MAX_REASON = 4000


class TemporalRunner:
    """Runs belong to the task queue and the current namespace. They go on if the caller stops waiting."""

    def __init__(self, client: Client, *, task_queue: str, recording: Recording = "events") -> None:
        check_connection(client, task_queue)
        self._client, self._task_queue, self._recording = client, task_queue, _checked(recording)
        self._prefix = f"tramai:{scoped(None, task_queue)}:"  # of its workflows' ids

    async def run(
        self,
        flow: Flow[In, Out],
        input: In,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        session: Mapping[str, Any] | None = None,
        recording: Recording | None = None,
        metadata: Mapping[str, Any] | None = None,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Run `flow` until it ends or pauses. A known `run_id` gives its result, or waits for it.

        The arguments, the result and the errors are those of `FlowRunner.run`.
        """
        graph, key = graph_of(flow), lifecycle.run_key(lifecycle.new_run_id(run_id))
        opening = self._opening(graph, key, input, session_id, session, recording, metadata)
        if isinstance(opening, Failed):
            return opening
        with _reaching_temporal():
            reader = None if run_id is None else await self._find(key)
            reader = reader or HistoryReader(self._client, self._id(key))
            with run_span(tracer_among(()), graph.name, key.run_id, reader.history) as span:
                opening.data.update({"trace": span.parent} if span.parent else {})
                await self._begin(graph, key, opening, reader)
                if reader.history.ending is None or _is_due(reader):
                    await _wait(reader, on_event)
        return lifecycle.result_of(graph, key.run_id, reader.history)

    async def submit(
        self,
        flow: Flow[In, Any],
        input: In,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        session: Mapping[str, Any] | None = None,
        recording: Recording | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Start a run for the workers, and give its id without waiting for them.

        The arguments are those of `run`. A known `run_id` with the same input starts nothing.

        Raises:
            RunError: The input is not valid, or the id belongs to another input or flow.
        """
        graph, key = graph_of(flow), lifecycle.run_key(lifecycle.new_run_id(run_id))
        opening = self._opening(graph, key, input, session_id, session, recording, metadata)
        if isinstance(opening, Failed):
            raise RunError(opening.failure.message)
        opening.data[wire.UNATTENDED] = True
        with _reaching_temporal():
            reader = None if run_id is None else await self._find(key)
            await self._begin(graph, key, opening, reader or HistoryReader(self._client, self._id(key)))
        return key.run_id

    async def resume(
        self,
        flow: Flow[Any, Out],
        run_id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        force: bool = False,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Go on with a paused or failed run, or wait for one that the workers took up by themselves.

        The arguments, the result and the errors are those of `FlowRunner.resume`, without `migrate`.
        """
        graph, key = graph_of(flow), lifecycle.run_key(run_id)
        _refuse_api_keys()
        answers, outputs = lifecycle.checked_answers(answers), lifecycle.checked_outputs(outputs)
        asked = lifecycle.Resumption(answers=answers, outputs=outputs, force=force)
        with _reaching_temporal():
            reader = await self._read(key)
            history = reader.history
            deploys.check_same_flow(graph, run_id, history)
            with run_span(tracer_among(()), graph.name, run_id, history) as span:
                if history.ending is None:
                    if answers or outputs or force or not _is_unattended(reader):
                        raise reader.obstacle or key.busy()
                    await _wait(reader, on_event)
                elif first := lifecycle.resumption(graph, history, asked, time.time()):
                    first[0].data.update({"trace": span.parent} if span.parent else {})
                    await _send(key, reader, first)
                    await _wait(reader, on_event)
                elif _is_due(reader):
                    await _wait(reader, on_event)
        return lifecycle.result_of(graph, run_id, history)

    async def answer(self, flow: Flow[Any, Any], run_id: str, request_id: str, value: Any) -> None:
        """Answer one request, also while the run is busy, and wait until a worker has taken the answer.

        The workers then go on with the run. The first answer stands.

        Args:
            flow: The run's flow.
            run_id: The run.
            request_id: The `id` of a `PauseRequest`.
            value: A value of the pause's output type.

        Raises:
            RunError: There is no such run or open request, or the answer is invalid, repeated or late.
        """
        graph, key = graph_of(flow), lifecycle.run_key(run_id)
        with _reaching_temporal():
            reader = await self._read(key)
            history = reader.history
            deploys.check_same_flow(graph, run_id, history)
            answer = lifecycle.answered(graph, history, request_id, value, time.time())
            lines, request, seen = _lines(reader, [answer]), history.requests[request_id], len(reader.events)
            with _unless_missing():  # as a closed workflow is
                await reader.handle.signal(wire.ANSWER, lines)
            await reader.follow(lambda: history.requests.get(request_id) is not request or history.is_over)
        taken = (each for each in reader.events[seen:] if each.kind == "step.answered")
        if not any((each.time, each.step_id) == (answer.time, answer.step_id) for each in taken):
            raise RunError(f"The request {request_id!r} {lifecycle.why_closed(history, request_id)}.")

    async def get(self, flow: Flow[Any, Out], run_id: str) -> RunResult[Out] | None:
        """A run's result, or `None` while it is running. It changes nothing, and needs no worker.

        Raises:
            RunError: There is no such run, or it has another flow.
        """
        graph = graph_of(flow)
        with _reaching_temporal():
            history = (await self._read(lifecycle.run_key(run_id))).history
        deploys.check_same_flow(graph, run_id, history)
        return None if history.ending is None else lifecycle.result_of(graph, run_id, history)

    async def cancel(self, run_id: str, *, reason: str = "") -> None:
        """Stop a run for good, and wait until a worker has. A completed run stays so."""
        with _reaching_temporal():
            reader = await self._read(lifecycle.run_key(run_id))
            with _unless_missing():  # as a closed workflow is
                await reader.handle.signal(wire.CANCEL, str(reason)[:_MAX_REASON])
                await reader.follow(lambda: reader.history.is_over)

    async def journal(self, run_id: str) -> Journal:
        with _reaching_temporal():
            return Journal(run_id, (await self._read(lifecycle.run_key(run_id))).events)

    async def watch(self, run_id: str, after: int = 0) -> AsyncIterator[Event]:
        """The journal's events as they come. It ends once it has given all, and the run is not running.

        Args:
            run_id: The run.
            after: Leave out the events whose `sequence` is no more than this.

        Raises:
            RunError: There is no such run.
        """
        check_number("after", after, whole=True, zero=True)
        with _reaching_temporal():
            async for event in (await self._read(lifecycle.run_key(run_id))).watch(after):
                yield event

    async def list_runs(
        self,
        *,
        limit: int = 100,
        status: str | None = None,
        flow: Flow[Any, Any] | str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """The runs of this task queue and namespace, the newest first. It may lag by seconds.

        Args:
            limit: The most to give.
            status: Only the runs with this status.
            flow: Only the runs of this flow, or of this name.
            before: The `run_id` that ended the last page, for the next.

        Raises:
            RunError: There is no run `before`.
        """
        check_number("limit", limit, whole=True)
        if status not in (None, *STATUSES):
            raise ConfigurationError(f"status cannot be {status!r}. {suggest(str(status), STATUSES)}")
        wanted = Wanted(CURRENT.get().namespace, status, flow.name if isinstance(flow, Flow) else flow)
        with _reaching_temporal():
            last = None if before is None else (await self._read(lifecycle.run_key(before))).handle.id
            return await list_workflows(self._client, self._task_queue, self._prefix, wanted, limit, last)

    def _opening(
        self,
        graph: Graph,
        key: RunKey,
        input: Any,
        session_id: str | None,
        session: Mapping[str, Any] | None,
        recording: Recording | None,
        metadata: Mapping[str, Any] | None,
    ) -> Event | Failed:
        _refuse_api_keys()
        level, values = _checked(recording or self._recording), lifecycle.session_defaults(session)
        metadata = lifecycle.checked_metadata(metadata)
        if session_id is not None:
            lifecycle.checked_id("session_id", session_id)
        data = lifecycle.read_input(graph, key.run_id, input)
        if isinstance(data, Failed):
            return data
        opening = lifecycle.opening(graph, data, values, session_id, level, time.time(), metadata=metadata)
        what = "The flow's input, session and definition"
        if problem := wire.size_problem(what, _start(key, opening), [opening]):
            return Failed(Failure("invalid_input", "START#1", problem), run_id=key.run_id)
        return opening

    async def _begin(self, graph: Graph, key: RunKey, opening: Event, reader: HistoryReader) -> None:
        """Start the workflow, or check that the one that has the id is the same run."""
        if not reader.events:
            try:
                handle = await self._client.start_workflow(
                    wire.WORKFLOW,
                    _start(key, opening),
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
        return wire.workflow_id(self._prefix, *key)


def _start(key: RunKey, opening: Event) -> bytes:
    return to_json({"version": wire.VERSION, **key._asdict(), "opening": fields_of(opening)})


def _is_due(reader: HistoryReader) -> bool:
    """Whether a paused run's time has come, so that a worker is about to take it up."""
    due = reader.history.due
    return reader.history.status == "paused" and due is not None and time.time() >= due


def _is_unattended(reader: HistoryReader) -> bool:
    begun = next(each for each in reversed(reader.events) if each.kind in ("run.started", "run.resumed"))
    return wire.UNATTENDED in begun.data


def _lines(reader: HistoryReader, events: list[Event]) -> bytes:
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


async def _send(key: RunKey, reader: HistoryReader, events: list[Event]) -> None:
    events[0].data["version"] = wire.VERSION
    lines = _lines(reader, events)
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


def _refuse_api_keys() -> None:
    if CURRENT.get().api_keys is not None:
        raise ConfigurationError(
            "api_keys cannot reach Temporal's workers, since keys are never stored. Leave the option out, "
            "and let each stage look up its tenant's keys and give them to with_options."
        )
