"""`TemporalRunner`: starts runs on Temporal, and waits for what the workers make of them."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from temporalio.client import Client

from tramai.core.checks import check_number
from tramai.flow import deploys, lifecycle
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event, Recording
from tramai.flow.execute.spans import run_span, tracer_among
from tramai.flow.flow import Flow, In, Out
from tramai.flow.journal import Journal
from tramai.flow.lifecycle import NewRun
from tramai.flow.live import Listener
from tramai.flow.results import Failed, Failure, RunError, RunResult
from tramai.flow.stores.base import RunSummary
from tramai.flow.temporal import wire
from tramai.flow.temporal.checks import check_connection, checked_recording, graph_of, refuse_api_keys
from tramai.flow.temporal.listing import Wanted
from tramai.flow.temporal.task_queue import (
    TaskQueue,
    answer_lines,
    is_due,
    is_unattended,
    reaching_temporal,
    send_resumption,
    start_message,
    unless_missing,
    wait_for_ending,
)
from tramai.service.options import CURRENT

_MAX_REASON = 4000


class TemporalRunner:
    """Starts flows on Temporal, where a `temporal_worker` runs them.

    Runs belong to the task queue and the current namespace. They go on if the caller stops waiting.
    Every method raises `StoreError` if a request to Temporal fails.

    Args:
        client: What `await temporalio.client.Client.connect(...)` gives.
        task_queue: The queue that the workers serve.
        recording: How much a journal keeps: "events", "replay" or "forensic".

    Raises:
        ConfigurationError: An argument is not valid.

    Example:
        ```python
        runner = TemporalRunner(await Client.connect("localhost:7233"), task_queue="notices")
        result = await runner.run(flow, "repairs", run_id="n1")
        ```
    """

    def __init__(self, client: Client, *, task_queue: str, recording: Recording = "events") -> None:
        check_connection(client, task_queue)
        self._queue, self._recording = TaskQueue(client, task_queue), checked_recording(recording)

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
        """Run `flow` until it ends or pauses. With no worker on the queue, this waits for one.

        Args:
            flow: A flow that the workers have, or one from data.
            input: A value of the flow's input type. An invalid one gives `Failed`.
            run_id: A known id gives its run's result, or waits for it.
            session_id: Whose session the stages see, and save when the run completes.
            session: Defaults for the session.
            recording: How much the journal keeps, in place of the runner's level.
            metadata: JSON that is stored with the run, and reaches its calls.
            on_event: A plain or async function that gets each `Event`.

        Returns:
            `Completed`, `Failed`, `Cancelled` or `Paused`.

        Raises:
            RunError: The id belongs to another input or flow, or the workers lack this flow.
            ConfigurationError: The flow has mistakes, `recording` is "off", or `api_keys` is set.
        """
        graph, new = graph_of(flow), self._new_run(run_id, session_id, session, recording, metadata)
        key, opening = new.key, _opening(graph, new, input)
        if isinstance(opening, Failed):
            return opening
        with reaching_temporal():
            reader = None if run_id is None else await self._queue.find(key)
            reader = reader or self._queue.reader(key)
            with run_span(tracer_among(()), graph.name, key.run_id, reader.history) as span:
                opening.data.update({"trace": span.parent} if span.parent else {})
                await self._queue.begin(graph, key, opening, reader)
                if reader.history.ending is None or is_due(reader):
                    await wait_for_ending(reader, on_event)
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

        Args:
            flow: A flow that the workers have, or one from data.
            input: A value of the flow's input type.
            run_id: A new id by default. A known id with the same input changes nothing.
            session_id: Whose session the stages see, and save when the run completes.
            session: Defaults for the session.
            recording: How much the journal keeps, in place of the runner's level.
            metadata: JSON that is stored with the run, and reaches its calls.

        Returns:
            The run's id.

        Raises:
            RunError: The input is not valid, or the id belongs to another input or flow.
            ConfigurationError: The flow has mistakes, `recording` is "off", or `api_keys` is set.
        """
        graph, new = graph_of(flow), self._new_run(run_id, session_id, session, recording, metadata)
        key, opening = new.key, _opening(graph, new, input)
        if isinstance(opening, Failed):
            raise RunError(opening.failure.message)
        opening.data[wire.UNATTENDED] = True
        with reaching_temporal():
            reader = None if run_id is None else await self._queue.find(key)
            await self._queue.begin(graph, key, opening, reader or self._queue.reader(key))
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

        Args:
            flow: The run's flow.
            run_id: The run.
            answers: By the ids of their requests.
            outputs: By step id, results for stages that failed or whose outcome is unknown.
            force: Run again a `rerun=False` stage that had begun, or a tool of unknown outcome.
            on_event: A plain or async function that gets each `Event`.

        Returns:
            `Completed`, `Failed`, `Cancelled` or `Paused`.

        Raises:
            RunError: There is no such run, it has another flow, or an answer or an output is invalid,
                repeated or late.
            RunBusyError: Another caller's `run` or `resume` of it has not ended.
        """
        graph, key = graph_of(flow), lifecycle.run_key(run_id)
        refuse_api_keys()
        answers, outputs = lifecycle.checked_answers(answers), lifecycle.checked_outputs(outputs)
        asked = lifecycle.Resumption(answers=answers, outputs=outputs, force=force)
        with reaching_temporal():
            reader = await self._queue.read(key)
            history = reader.history
            deploys.check_same_flow(graph, run_id, history)
            with run_span(tracer_among(()), graph.name, run_id, history) as span:
                if history.ending is None:
                    if answers or outputs or force or not is_unattended(reader):
                        raise reader.obstacle or key.busy()
                    await wait_for_ending(reader, on_event)
                elif first := lifecycle.resumption(graph, history, asked, time.time()):
                    first[0].data.update({"trace": span.parent} if span.parent else {})
                    await send_resumption(key, reader, first)
                    await wait_for_ending(reader, on_event)
                elif is_due(reader):
                    await wait_for_ending(reader, on_event)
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
        lifecycle.check_request_id(request_id)
        with reaching_temporal():
            reader = await self._queue.read(key)
            history = reader.history
            deploys.check_same_flow(graph, run_id, history)
            answer = lifecycle.answered(graph, history, request_id, value, time.time())
            lines, request, seen = (
                answer_lines(reader, [answer]),
                history.requests[request_id],
                len(reader.events),
            )
            with unless_missing():  # as a closed workflow is
                await reader.handle.signal(wire.ANSWER, lines)
            await reader.follow(lambda: history.requests.get(request_id) is not request or history.is_over)
        taken = (each for each in reader.events[seen:] if each.kind == "step.answered")
        if not any((each.time, each.step_id) == (answer.time, answer.step_id) for each in taken):
            raise RunError(f"The request {request_id!r} {lifecycle.why_closed(history, request_id)}.")

    async def get(self, flow: Flow[Any, Out], run_id: str) -> RunResult[Out] | None:
        """A run's result, or `None` while it is running. It changes nothing, and needs no worker.

        Args:
            flow: The run's flow.
            run_id: The run.

        Raises:
            RunError: There is no such run, or it has another flow.
        """
        graph = graph_of(flow)
        with reaching_temporal():
            history = (await self._queue.read(lifecycle.run_key(run_id))).history
        deploys.check_same_flow(graph, run_id, history)
        return None if history.ending is None else lifecycle.result_of(graph, run_id, history)

    async def cancel(self, run_id: str, *, reason: str = "") -> None:
        """Stop a run for good, and wait until a worker has.

        The runs that its stages and their tools started are cancelled too. A completed run stays completed.

        Args:
            run_id: The run.
            reason: Becomes `Cancelled.reason`.

        Raises:
            RunError: There is no such run.
        """
        with reaching_temporal():
            reader = await self._queue.read(lifecycle.run_key(run_id))
            with unless_missing():  # as a closed workflow is
                await reader.handle.signal(wire.CANCEL, str(reason)[:_MAX_REASON])
                await reader.follow(lambda: reader.history.is_over)

    async def journal(self, run_id: str) -> Journal:
        """All that a run has recorded so far. This needs no worker.

        Args:
            run_id: The run.

        Raises:
            RunError: There is no such run.
        """
        with reaching_temporal():
            return Journal(run_id, (await self._queue.read(lifecycle.run_key(run_id))).events)

    async def watch(self, run_id: str, after: int = 0) -> AsyncIterator[Event]:
        """The journal's events as they come. It ends once it has given all, and the run is not running.

        Args:
            run_id: The run.
            after: Leave out the events whose `sequence` is no more than this.

        Raises:
            RunError: There is no such run.
        """
        check_number("after", after, whole=True, zero=True)
        with reaching_temporal():
            async for event in (await self._queue.read(lifecycle.run_key(run_id))).watch(after):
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
        lifecycle.check_status(status)
        wanted = Wanted(CURRENT.get().namespace, status, flow.name if isinstance(flow, Flow) else flow)
        with reaching_temporal():
            return await self._queue.page(
                wanted, limit, None if before is None else lifecycle.run_key(before)
            )

    def _new_run(
        self,
        run_id: str | None,
        session_id: str | None,
        session: Mapping[str, Any] | None,
        recording: Recording | None,
        metadata: Mapping[str, Any] | None,
    ) -> NewRun:
        refuse_api_keys()
        level = checked_recording(recording or self._recording)
        return NewRun.checked(run_id, session_id, session, level, metadata)


def _opening(graph: Graph, new: NewRun, input: Any) -> Event | Failed:
    if isinstance(data := lifecycle.read_input(graph, new.key.run_id, input), Failed):
        return data
    opening = new.opening(graph, data, time.time(), {})  # the worker adds the saved session
    what = "The flow's input, session and definition"
    if problem := wire.size_problem(what, start_message(new.key, opening), [opening]):
        return Failed(Failure("invalid_input", "START#1", problem), run_id=new.key.run_id)
    return opening
