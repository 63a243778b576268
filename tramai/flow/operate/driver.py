"""What is done with a run by owning it: starting, resuming and cancelling."""

import asyncio
import time
from typing import Any

from tramai.concurrency.bounded_threads import call_store
from tramai.core.protocols.memory import scoped
from tramai.flow import deploys, lifecycle
from tramai.flow.catalog import Catalog
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event
from tramai.flow.execute import children
from tramai.flow.execute.execution import Execution
from tramai.flow.execute.spans import run_span, tracer_among
from tramai.flow.flow import Flow
from tramai.flow.journal import Journal
from tramai.flow.lifecycle import NewRun, Resumption
from tramai.flow.live import Listener
from tramai.flow.results import Failed, RunBusyError, RunError, RunResult
from tramai.flow.schedule.history import History
from tramai.flow.stores.base import Lease, RunKey, RunStore
from tramai.flow.stores.in_process import InMemoryRunStore
from tramai.flow.values import Json
from tramai.storage.sessions import SessionStore

_BUSY_POLL = 0.02


class Driver:
    """Does the work of a `FlowRunner`, whose methods check their arguments and say what each does."""

    def __init__(self, catalog: Catalog, runs: RunStore, sessions: SessionStore) -> None:
        self._catalog, self._runs, self._sessions = catalog, runs, sessions
        self._unrecorded = InMemoryRunStore()  # knows runs with recording="off" while they last

    async def run(
        self, flow: Flow[Any, Any] | str, new: NewRun, input: Any, on_event: Listener | None
    ) -> RunResult[Any]:
        graph, key = self._catalog.graph(flow), new.key
        self._catalog.check_namespace(key.namespace)
        self._catalog.services(graph)
        if isinstance(data := lifecycle.read_input(graph, key.run_id, input), Failed):
            return data
        runs = self._unrecorded if new.recording == "off" else self._runs
        async with runs._owning(key, create=True) as lease:
            history = History(lease.events)
            if not lease.events:
                return await self._go_on(
                    graph, lease, history, await self._opening(graph, new, data), on_event
                )
            graph = self._catalog.graph(flow, history.opening)
            lifecycle.check_same_run(graph, key.run_id, history, data, new.session_id)
            return await self._go_on(graph, lease, history, Resumption(retry=False), on_event)

    async def submit(self, flow: Flow[Any, Any] | str, new: NewRun, input: Any) -> None:
        graph, key = self._catalog.graph(flow), new.key
        self._catalog.check_namespace(key.namespace)
        if isinstance(data := lifecycle.read_input(graph, key.run_id, input), Failed):
            raise RunError(data.failure.message)
        while (records := await self._runs._read_if_any(key)) is None:
            try:
                async with self._runs._owning(key, create=True) as lease:
                    if not lease.events:
                        lease.add(await self._opening(graph, new, data))
                        return await lease.commit()
            except RunBusyError:  # another process is creating it
                await asyncio.sleep(_BUSY_POLL)
        history = History(records.events)
        graph = self._catalog.graph(flow, history.opening)
        lifecycle.check_same_run(graph, key.run_id, history, data, new.session_id)

    async def resume(
        self, flow: Flow[Any, Any] | str, key: RunKey, asked: Resumption, on_event: Listener | None = None
    ) -> RunResult[Any]:
        self._catalog.check_namespace(key.namespace)
        async with self._runs._owning(key, if_ready=asked.recovering) as lease:
            history = History(lease.events)
            graph = self._catalog.graph(flow, None if asked.migrate else history.opening)
            if not asked.migrate:
                deploys.check_same_flow(graph, key.run_id, history)
            return await self._go_on(graph, lease, history, asked, on_event)

    async def cancel(self, run_id: str, *, reason: str = "") -> None:
        key = lifecycle.run_key(run_id)
        try:
            return await self._unrecorded._ask_to_cancel(key, reason)
        except RunError:
            pass
        while True:
            await self._runs._ask_to_cancel(key, reason)
            try:
                async with self._runs._owning(key) as lease:
                    history = History(lease.events)
                    if not history.is_over:
                        lease.add(Event("run.cancelled", time.time(), data={"reason": reason}))
                        await lease.commit()
                if history.status != "completed":
                    await children.cancel(run_id, history.children, reason, self)
                return
            except RunBusyError:
                await asyncio.sleep(_BUSY_POLL)

    async def journal(self, run_id: str) -> Journal:
        return Journal(run_id, await self._runs._events(lifecycle.run_key(run_id)))

    async def _opening(self, graph: Graph, new: NewRun, input: Json) -> Event:
        saved: dict[str, Json] = {}
        if new.session_id is not None:
            saved |= await call_store(self._sessions.load, scoped(new.key.namespace, new.session_id))
        opening = new.opening(graph, input, time.time(), saved)
        opening.data.update(await children.announce(self, new.key))
        return opening

    async def _go_on(
        self, graph: Graph, lease: Lease, history: History, how: Event | Resumption, on_event: Listener | None
    ) -> RunResult[Any]:
        """`how` is the event that opens a new run, or what is asked of an old one."""
        run_id = lease.key.run_id
        if isinstance(how, Resumption):
            lifecycle.check_has_keys(run_id, history)
        execution = Execution(graph, lease, history, self._catalog, self._sessions)
        with run_span(tracer_among(self._catalog.observers()), graph.name, run_id, history) as span:
            await execution.run(how, on_event, span)
            if history.ending is not None and history.status == "cancelled":
                await children.cancel(run_id, history.children, history.ending.data["reason"], self)
        return lifecycle.result_of(graph, run_id, history)
