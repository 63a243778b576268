"""One stretch of a run in this process, from its start or a resume until it ends or pauses."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.spare_threads import reusing_threads
from tramai.concurrency.tasks import stop
from tramai.core.protocols.memory import scoped
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event, is_recorded
from tramai.flow.execute.stage_runner import StageRunner
from tramai.flow.schedule.history import History
from tramai.flow.schedule.scheduler import Scheduler
from tramai.flow.schedule.step import Step
from tramai.flow.stores.base import Lease, RunKey
from tramai.storage.sessions import SessionStore


class Execution:
    """The scheduler's backend: steps run here, and events go to the journal and the listener."""

    def __init__(
        self, graph: Graph, key: RunKey, lease: Lease, history: History, services: Mapping[type, Any]
    ) -> None:
        self._graph, self._key, self._lease, self._history, self._services = (
            graph,
            key,
            lease,
            history,
            services,
        )

    def now(self) -> float:
        return time.time()

    async def perform(self, step: Step) -> Event:
        return await StageRunner(self._graph, step, self._services, self._history.add).run()

    async def commit(self) -> None:
        await self._lease.commit()

    async def run(
        self, first: Sequence[Event], sessions: SessionStore, show: Callable[[Event], None]
    ) -> None:
        history, lease = self._history, self._lease

        def keep(event: Event) -> None:
            if is_recorded(event, history.opening.data["recording"]):
                lease.add(event)
            if event is not history.ending:
                show(event)

        history.on_event = keep
        for event in first:
            history.add(event)
        await lease.commit()
        scheduler = Scheduler(
            self._graph, self._key.run_id, history, self, force=first[0].data.get("force", False)
        )
        with reusing_threads():
            ending = await self._schedule(scheduler)
        session_id = history.opening.data["session_id"]
        if ending.kind == "run.completed" and session_id is not None and scheduler.root.touched:
            await lease.commit()
            await call_store(sessions.save, scoped(self._key.namespace, session_id), *scheduler.root.writes())
        history.add(ending)
        await lease.commit()
        await lease.release()
        show(ending)  # only now, so that a listener can answer a pause at once

    async def _schedule(self, scheduler: Scheduler) -> Event:
        lease, task = self._lease, asyncio.create_task(scheduler.run())
        either: list[asyncio.Future[Any]] = [task, lease.interrupted]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(task)
        if not task.cancelled():
            return task.result()
        if lease.error is not None:
            raise lease.error
        return scheduler.ending("run.cancelled", reason=lease.cancel_reason)
