"""`FlowRunner`: runs flows in this process, with a journal."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from tramai.core.checks import check_number, described
from tramai.core.errors import ConfigurationError
from tramai.engine.engine import TramaiEngine
from tramai.flow import deploys, lifecycle
from tramai.flow.as_tool import flow_tool
from tramai.flow.catalog import Catalog
from tramai.flow.deploys import Compatibility
from tramai.flow.events import Event, Recording
from tramai.flow.execute import children
from tramai.flow.flow import Flow, In, Out
from tramai.flow.journal import Journal
from tramai.flow.lifecycle import NewRun, Resumption
from tramai.flow.live import Listener
from tramai.flow.operate import reading
from tramai.flow.operate.driver import Driver
from tramai.flow.operate.recovery import OptionsOf, Recovery
from tramai.flow.results import RunResult
from tramai.flow.stores.base import STATUSES, RunStore, RunSummary
from tramai.flow.stores.in_process import InMemoryRunStore
from tramai.service.options import CURRENT
from tramai.storage.sessions import InMemorySessionStore, SessionStore


class FlowRunner:
    """Runs flows in this process, and keeps a journal of each run.

    Runs and sessions belong to the current namespace. Any method that uses the journal raises
    `StoreError` if it cannot be read or written.

    Args:
        engine: Makes the services that stages ask for. Optional if none does.
        runs: A `SqliteRunStore` or a `PostgresRunStore`. Without one, runs are lost with the process.
        sessions: A session store. Without one, sessions are lost with the process.
        recording: How much a journal keeps. "events" is enough to resume a run, "replay" adds inputs and
            model calls, "forensic" adds failed attempts, and "off" keeps nothing.

    Raises:
        ConfigurationError: An argument is not valid.

    Example:
        ```python
        runner = FlowRunner(engine, runs=SqliteRunStore("runs.db"))
        result = await runner.run(flow, "Closed Monday", run_id="r1")
        if isinstance(result, Paused):
            result = await runner.resume(flow, "r1", answers={result.requests[0].id: True})
        ```
    """

    def __init__(
        self,
        engine: TramaiEngine | None = None,
        *,
        runs: RunStore | None = None,
        sessions: SessionStore | None = None,
        recording: Recording = "events",
    ) -> None:
        if not isinstance(engine, TramaiEngine | None):
            raise ConfigurationError(
                f"The first argument must be a TramaiEngine, not {described(engine)}. Pass stores by keyword."
            )
        if not isinstance(runs, RunStore | None):
            raise ConfigurationError(
                'runs must be a run store, such as SqliteRunStore("runs.db") or PostgresRunStore(url), '
                f"not {described(runs)}."
            )
        lifecycle.check_session_store(sessions)
        self._catalog, self._runs = Catalog(engine), runs or InMemoryRunStore()
        self._driver = Driver(
            self._catalog, self._runs, InMemorySessionStore() if sessions is None else sessions
        )
        self._recording = lifecycle.checked_recording(recording)

    def register(self, flow: Flow[Any, Any]) -> None:
        """Let `flow` be run by its name, and let `recover` take up its runs.

        Args:
            flow: It replaces any flow of that name for new runs. Older runs keep the one they began with.

        Raises:
            ConfigurationError: The flow has mistakes, or needs a model or a tool that the engine lacks.
        """
        self._catalog.register(flow)

    async def run(
        self,
        flow: Flow[In, Out] | str,
        input: In,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        session: Mapping[str, Any] | None = None,
        recording: Recording | None = None,
        metadata: Mapping[str, Any] | None = None,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Run `flow` until it ends or pauses.

        Args:
            flow: A flow, or the name of a registered one.
            input: A value of the flow's input type. An invalid one gives `Failed`.
            run_id: A known id gives its run's result. If that run was interrupted, or an answer or a
                time has come for it, it goes on.
            session_id: Whose session the stages see, and save when the run completes.
            session: Defaults for the session.
            recording: How much the journal keeps, in place of the runner's level.
            metadata: JSON that is stored with the run, and reaches its calls on every resume.
            on_event: A plain or async function that gets each `Event`.

        Returns:
            `Completed`, `Failed`, `Cancelled` or `Paused`.

        Raises:
            RunError: The id belongs to another input or flow.
            RunBusyError: The run is being run elsewhere.
            ConfigurationError: The flow has mistakes, or an argument is not valid.
        """
        new = NewRun.checked(run_id, session_id, session, recording or self._recording, metadata)
        return await self._driver.run(flow, new, input, on_event)

    async def submit(
        self,
        flow: Flow[In, Any] | str,
        input: In,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        session: Mapping[str, Any] | None = None,
        recording: Recording | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Store a run, and run nothing: `recover`, `resume` or `tramai work` does.

        The session is read now, and the flow's deadline counts from now.

        Args:
            flow: A flow, or the name of a registered one.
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
            ConfigurationError: The recording level is "off", which stores nothing.
        """
        new = NewRun.checked(run_id, session_id, session, recording or self._recording, metadata)
        if new.recording == "off":
            raise ConfigurationError('A submitted run must be stored, so recording cannot be "off".')
        await self._driver.submit(flow, new, input)
        return new.key.run_id

    async def resume(
        self,
        flow: Flow[Any, Out] | str,
        run_id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        force: bool = False,
        migrate: bool = False,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Go on with a paused, failed or interrupted run.

        Args:
            flow: The run's flow, or the name of a registered one.
            run_id: The run.
            answers: By the ids of their requests.
            outputs: By step id, results for stages that failed or whose outcome is unknown. Those stages
                do not run.
            force: Run again a `rerun=False` stage that had begun, or a tool of unknown outcome.
            migrate: Go on under a changed flow. What was recorded stands, and the rest follows `flow`.
            on_event: A plain or async function that gets each `Event`.

        Returns:
            `Completed`, `Failed`, `Cancelled` or `Paused`.

        Raises:
            RunError: There is no such run, it cannot go on under `flow`, or an answer or an output is
                invalid, repeated or late. Nothing is changed.
            RunBusyError: The run is being run elsewhere.
        """
        answers, outputs = lifecycle.checked_answers(answers), lifecycle.checked_outputs(outputs)
        asked = Resumption(answers=answers, outputs=outputs, force=force, migrate=migrate)
        return await self._driver.resume(flow, lifecycle.run_key(run_id), asked, on_event)

    async def answer(self, flow: Flow[Any, Any] | str, run_id: str, request_id: str, value: Any) -> None:
        """Store one answer, and run nothing. This works while the run is busy, or others answer it.

        The run's owner takes it up within about a second. With no owner, the next `run`, `resume` or
        `recover` does.

        Args:
            flow: The run's flow, one that it could migrate to, or the name of a registered one.
            run_id: The run.
            request_id: The `id` of an open `PauseRequest`.
            value: Of the pause's output type, or a bool for an approval.

        Raises:
            RunError: There is no such run or open request, or the answer is invalid, repeated or late.
        """
        await reading.answer(self._runs, self._catalog, flow, lifecycle.run_key(run_id), request_id, value)

    async def recover(
        self, options: OptionsOf | None = None, *, migrate: bool = False
    ) -> list[RunResult[Any]]:
        """Resume each run of the registered flows that is due, answered, submitted or interrupted.

        They run side by side, each in its own namespace and with none of the caller's `call_options`. It
        never forces, and never tries a failed run again. A busy run is passed over. So, with a warning in
        the log, is one that is damaged or whose flow has changed.

        Args:
            options: A plain or async function of a run's summary, which gives a dictionary of call options
                for it, as in `lambda run: {"allowance": allowances[run.namespace]}`.
            migrate: Move runs to the registered flow where they fit, but never back to one they have left.

        Returns:
            The results of the runs that it resumed, each with its `namespace`.
        """
        return await self._recovery(options, migrate).once()

    async def get(self, flow: Flow[Any, Out] | str, run_id: str) -> RunResult[Out] | None:
        """A run's result as it stands, or `None` while it is running or interrupted. This changes nothing.

        A `Paused` leaves out the requests that have a stored answer.

        Args:
            flow: The run's flow, one that it could migrate to, or the name of a registered one.
            run_id: The run.

        Raises:
            RunError: There is no such run, or it could not go on under `flow`.
        """
        return await reading.result(self._runs, self._catalog, flow, lifecycle.run_key(run_id))

    def watch(self, run_id: str, after: int = 0) -> AsyncIterator[Event]:
        """The journal's events as they come, whichever process runs it.

        It ends when it has given them all and the run is not running.

        Args:
            run_id: The run.
            after: Give only events with a higher `sequence`, as when a client reconnects.

        Raises:
            RunError: There is no such run, or it is deleted meanwhile.
        """
        check_number("after", after, whole=True, zero=True)
        return reading.watch(self._runs, lifecycle.run_key(run_id), after)

    async def cancel(self, run_id: str, *, reason: str = "") -> None:
        """Stop a run for good, wherever it is running, and wait until it has stopped.

        The runs that its stages and their tools started are cancelled too. A completed run stays completed.

        Args:
            run_id: The run.
            reason: Becomes `Cancelled.reason`.

        Raises:
            RunError: There is no such run.
        """
        await self._driver.cancel(run_id, reason=str(reason))

    async def compatibility(self, flow: Flow[Any, Any] | str) -> list[Compatibility]:
        """What deploying `flow` would mean for the open runs of its name. This changes nothing.

        Args:
            flow: The new flow, or the name of a registered one.

        Returns:
            Each running, paused or failed run in every namespace, with its `namespace`, `run_id`,
            `verdict` ("same", "migrates" or "stuck") and `reason`.
        """
        graph = self._catalog.graph(flow)
        return [deploys.compatibility(graph, run) async for run in self._runs._open_runs(graph.name)]

    async def journal(self, run_id: str) -> Journal:
        """All that a run has recorded so far.

        Args:
            run_id: The run.

        Raises:
            RunError: There is no such run.
        """
        return await self._driver.journal(run_id)

    async def list_runs(
        self,
        *,
        limit: int = 100,
        status: str | None = None,
        flow: Flow[Any, Any] | str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """The current namespace's runs, the newest first.

        Args:
            limit: How many at most.
            status: Only those that are "running", "paused", "completed", "failed" or "cancelled".
            flow: Only those of this flow, or of the flow with this name.
            before: The last `run_id` of a page, to get the next page.

        Raises:
            RunError: There is no run `before`.
        """
        check_number("limit", limit, whole=True)
        lifecycle.check_status(status)
        name = flow if isinstance(flow, str | None) else self._catalog.graph(flow).name
        last = None if before is None else lifecycle.checked_id("before", before)
        return await self._runs._list(
            CURRENT.get().namespace, limit, [status] if status else STATUSES, name, last
        )

    async def prune(self, *, older_than: float) -> int:
        """Delete the current namespace's old completed and cancelled runs. Their ids are free again.

        Args:
            older_than: Seconds since a run ended.

        Returns:
            How many were deleted.
        """
        check_number("older_than", older_than, zero=True)
        return await self._runs._prune(CURRENT.get().namespace, time.time() - older_than)

    async def delete(self, run_id: str) -> None:
        """Delete a run that is not running, with all that it recorded.

        Args:
            run_id: The run.

        Raises:
            RunError: There is no such run.
            RunBusyError: The run is running. Cancel it first.
        """
        await self._runs._delete(lifecycle.run_key(run_id))

    def as_tool(
        self, flow: Flow[Any, Any], *, description: str, name: str | None = None
    ) -> Callable[..., Any]:
        """Make a tool that runs `flow` on the model's input.

        Args:
            flow: The flow. The tool has one parameter, `input`, of its input type.
            description: Tells the model when to use the tool.
            name: The tool's name. By default, the flow's.

        Returns:
            A function to list among an operation's `tools`.

        Raises:
            ConfigurationError: The flow has mistakes, or cannot be a tool.
        """
        if not isinstance(flow, Flow):
            raise ConfigurationError(f"as_tool takes a Flow, not {described(flow)}.")
        children.may_start(self._driver)
        return flow_tool(self.run, flow, name or flow.name, description)

    def _recovery(self, options: OptionsOf | None, migrate: bool, only_in: str | None = None) -> Recovery:
        def is_wanted(run: RunSummary) -> bool:
            return run.flow in self._catalog and only_in in (None, run.namespace)

        asked = Resumption(migrate=migrate, retry=False, recovering=True)
        return Recovery(
            self._runs, is_wanted, lambda flow, key: self._driver.resume(flow, key, asked), options
        )
