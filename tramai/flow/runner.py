"""`FlowRunner`: runs flows in this process, with a journal."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from tramai.concurrency.bounded_threads import call_store
from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError
from tramai.core.protocols.memory import scoped
from tramai.engine.engine import TramaiEngine
from tramai.flow import lifecycle
from tramai.flow.as_tool import flow_tool
from tramai.flow.catalog import Catalog
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event, Recording
from tramai.flow.execute.execution import Execution
from tramai.flow.flow import Flow, In, Out
from tramai.flow.journal import Journal
from tramai.flow.live import Listener, feeding
from tramai.flow.results import Failed, RunBusyError, RunError, RunResult
from tramai.flow.schedule.history import History
from tramai.flow.stores.base import Lease, RunKey, RunStore, RunSummary
from tramai.flow.stores.in_process import InMemoryRunStore
from tramai.service.options import CURRENT
from tramai.storage.sessions import InMemorySessionStore, SessionStore

_CANCEL_POLL = 0.02


class FlowRunner:
    """Runs and sessions belong to the current namespace. Without stores, both are kept in this process."""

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
                f"The first argument must be a TramaiEngine, not {type(engine)}. Pass stores by keyword."
            )
        if not isinstance(runs, RunStore | None):
            raise ConfigurationError(
                f'runs must be a run store, such as SqliteRunStore("runs.db"), not {runs!r}.'
            )
        if sessions is not None and not (hasattr(sessions, "load") and hasattr(sessions, "save")):
            raise ConfigurationError(f"sessions must be a store with load, save and clear, not {sessions!r}.")
        self._engine, self._catalog = engine, Catalog(engine)
        self._runs = runs or InMemoryRunStore()
        self._unrecorded = InMemoryRunStore()  # knows runs with recording="off" while they last
        self._sessions = InMemorySessionStore() if sessions is None else sessions
        self._recording = lifecycle.checked_recording(recording)

    def register(self, flow: Flow[Any, Any]) -> None:
        """Let `flow` be run by name, in place of any before it. Runs that began with those keep them."""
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
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Run `flow` until it ends or pauses. A known `run_id` gives its result, or goes on."""
        graph, key = self._catalog.graph(flow), lifecycle.run_key(lifecycle.new_run_id(run_id))
        level = lifecycle.checked_recording(recording or self._recording)
        values = lifecycle.session_defaults(session)
        if session_id is not None:
            lifecycle.checked_id("session_id", session_id)
        self._catalog.services(graph)
        data = lifecycle.read_input(graph, key.run_id, input)
        if isinstance(data, Failed):
            return data
        async with _owning(self._unrecorded if level == "off" else self._runs, key, create=True) as lease:
            history = History(lease.events)
            if lease.events:
                graph = self._catalog.graph(flow, history.opening)
                lifecycle.check_same_run(graph, key.run_id, history, data, session_id)
                first = [] if history.ending else lifecycle.resumption(graph, history, {}, False, time.time())
            else:
                if session_id is not None:
                    values |= await call_store(self._sessions.load, scoped(key.namespace, session_id))
                first = [lifecycle.opening(graph, data, values, session_id, level, time.time())]
            return await self._go_on(graph, key, lease, history, first, on_event)

    async def resume(
        self,
        flow: Flow[Any, Out] | str,
        run_id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        force: bool = False,
        on_event: Listener | None = None,
    ) -> RunResult[Out]:
        """Go on with a paused, failed or interrupted run. `force` reruns a stage of unknown outcome."""
        key, answers = lifecycle.run_key(run_id), lifecycle.checked_answers(answers)
        async with _owning(self._runs, key, create=False) as lease:
            history = History(lease.events)
            graph = self._catalog.graph(flow, history.opening)
            lifecycle.check_same_flow(graph, run_id, history)
            first = lifecycle.resumption(graph, history, answers, force, time.time())
            return await self._go_on(graph, key, lease, history, first, on_event)

    async def cancel(self, run_id: str, *, reason: str = "") -> None:
        """Stop a run for good, wherever it is running, and wait until it has. A completed run stays so."""
        key, reason = lifecycle.run_key(run_id), str(reason)
        try:
            return await self._unrecorded._ask_to_cancel(key, reason)
        except RunError:
            pass
        while True:
            await self._runs._ask_to_cancel(key, reason)
            try:
                async with _owning(self._runs, key, create=False) as lease:
                    if History(lease.events).status not in ("completed", "cancelled"):
                        lease.add(Event("run.cancelled", time.time(), data={"reason": reason}))
                        await lease.commit()
                    return
            except RunBusyError:
                await asyncio.sleep(_CANCEL_POLL)

    async def journal(self, run_id: str) -> Journal:
        return Journal(run_id, await self._runs._events(lifecycle.run_key(run_id)))

    async def list_runs(self, *, limit: int = 100) -> list[RunSummary]:
        """The newest runs first."""
        check_number("limit", limit, whole=True)
        return await self._runs._list(CURRENT.get().namespace, limit)

    async def delete(self, run_id: str) -> None:
        """Delete a run that is not running, with all that it recorded."""
        await self._runs._delete(lifecycle.run_key(run_id))

    def as_tool(
        self, flow: Flow[Any, Any], *, description: str, name: str | None = None
    ) -> Callable[..., Any]:
        """A function to list among an operation's tools, which runs `flow` on the model's input."""
        return flow_tool(self.run, flow, name or flow.name, description)

    async def _go_on(
        self,
        graph: Graph,
        key: RunKey,
        lease: Lease,
        history: History,
        first: list[Event],
        on_event: Listener | None,
    ) -> RunResult[Any]:
        if first:
            execution = Execution(graph, key, lease, history, self._catalog.services(graph))
            async with feeding(on_event) as show:
                await execution.run(first, self._sessions, show)
        return lifecycle.result_of(graph, key.run_id, history)


@asynccontextmanager
async def _owning(store: RunStore, key: RunKey, *, create: bool) -> AsyncIterator[Lease]:
    lease = await store._take(key, create=create)
    try:
        if not create and not lease.events:
            raise key.unknown()
        yield lease
    finally:
        await lease.release()
