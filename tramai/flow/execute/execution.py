"""One stretch of a run in this process, from its start or a resume until it ends or pauses."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.spare_threads import reusing_threads
from tramai.concurrency.tasks import stop
from tramai.core.protocols.memory import scoped
from tramai.flow import deploys, lifecycle
from tramai.flow.catalog import Catalog
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event, is_recorded
from tramai.flow.execute.spans import StepSpans
from tramai.flow.execute.stage_runner import StageRunner
from tramai.flow.lifecycle import Resumption
from tramai.flow.live import Listener, feeding
from tramai.flow.results import RunError
from tramai.flow.schedule.history import History, request_id
from tramai.flow.schedule.routing import Record
from tramai.flow.schedule.scheduler import Scheduler
from tramai.flow.schedule.step import Step
from tramai.flow.schedule.waits import arrivals, is_due
from tramai.flow.stores.base import Lease
from tramai.flow.stores.records import placed
from tramai.flow.values import copied
from tramai.service.options import call_options
from tramai.storage.sessions import SessionStore

_POLL = 0.2  # seconds between looks for stored answers and at the clock


class Execution:
    """The scheduler's backend: steps run here, and events go to the journal and the listener."""

    records_values = True

    def __init__(
        self,
        graph: Graph,
        lease: Lease,
        history: History,
        catalog: Catalog,
        sessions: SessionStore,
    ) -> None:
        self._graph, self._key, self._lease, self._history = graph, lease.key, lease, history
        self._catalog, self._sessions = catalog, sessions
        self._unshown: deque[tuple[int, Event]] = deque()  # each with how many events must be durable first
        self._added = self._durable = 0

    def now(self) -> float:
        return time.time()

    async def perform(self, step: Step) -> Event:
        if self._history.is_past_deadline(self.now()):
            await asyncio.Future()  # the run is about to be cancelled
        with self._spans.inside(step.id):
            return await StageRunner(self._graph, step, self._services, self._history.add, self._record).run()

    async def decide(self, step_id: str, work: Callable[[], Record]) -> Record:
        return work()

    async def arrivals(self) -> list[Event]:
        now = self.now()
        return arrivals(self._history, await self._stored_answers(now), now)

    async def commit(self) -> None:
        added = self._added
        await self._lease.commit()
        self._durable = max(self._durable, added)
        self._show_what_is_ready()

    async def run(self, how: Event | Resumption, listener: Listener | None, spans: StepSpans) -> None:
        """`how` is the event that opens a new run, or what is asked of an old one."""
        self._spans, self._has_listener = spans, listener is not None
        async with feeding(listener) as self._show:
            await self._run(how)

    async def _run(self, how: Event | Resumption) -> None:
        history, spans = self._history, self._spans
        first, asked = ([how], Resumption()) if isinstance(how, Event) else (await self._resuming(how), how)
        if not first:
            return
        self._services = self._catalog.services(self._graph)
        history.on_event = self._keep
        for event in first:
            if spans.parent and not history.trace and event.kind in ("run.started", "run.resumed"):
                event.data["trace"] = spans.parent
            history.add(event)
        await self.commit()
        if history.ending is None:
            metadata = history.opening.data.get("metadata")
            with reusing_threads(), call_options(metadata=metadata) if metadata else nullcontext():
                history.add(await self._carry_on(asked))
            await self.commit()
        elif history.ending is not first[-1]:  # it was only migrated
            return
        await self._lease.release()
        if self._has_listener:
            self._show(self._ending)  # only now, so that a listener can answer a pause at once

    async def _resuming(self, asked: Resumption) -> list[Event]:
        graph, history, run_id, now = self._graph, self._history, self._key.run_id, self.now()
        stored = await self._stored_answers(now, asked.answers)
        migration = (
            deploys.migration(graph, run_id, history, stored, now, recovering=asked.recovering)
            if asked.migrate
            else []
        )
        arrived = arrivals(history, stored, now)
        for event in arrived:
            if event.kind == "step.answered" and request_id(event) in asked.answers:
                raise RunError(f"The request {request_id(event)!r} was answered already.")
        is_late = history.is_past_deadline(now)
        if not migration and not is_late and not history.is_over:
            deploys.check_answers_fit(graph, run_id, arrived)
        events = lifecycle.resumption(graph, history, asked, now, has_news=bool(arrived) or is_late)
        if events and is_late:
            return [Event("run.cancelled", now, data={"reason": "deadline"})]
        if not events and history.status == "failed":
            return []
        return [*migration, *events, *(arrived if events else ())]

    async def _stored_answers(self, now: float, answering: Iterable[str] = ()) -> list[Event]:
        """No answer is stored after this for a request that is due, or that the caller is answering."""
        due = [id for id, request in self._history.requests.items() if is_due(request, now)]
        return await self._lease.answers(closing=[*due, *answering])

    async def _carry_on(self, asked: Resumption) -> Event:
        """The event that ends this stretch. A completed run's session is saved first."""
        history = self._history
        scheduler = Scheduler(
            self._graph, self._key.run_id, history, self, force=asked.force, recovering=asked.recovering
        )
        ending = await self._schedule(scheduler)
        session_id = history.opening.data["session_id"]
        if ending.kind == "run.completed" and session_id is not None and scheduler.root.touched:
            await self.commit()
            key = scoped(self._key.namespace, session_id)
            changed, removed = scheduler.root.writes()
            await call_store(self._sessions.save, key, copied(changed), removed)
        return ending

    async def _schedule(self, scheduler: Scheduler) -> Event:
        lease, task = self._lease, asyncio.create_task(scheduler.run())
        watch = asyncio.create_task(self._watch_until_deadline(scheduler, task))
        any_of: list[asyncio.Future[Any]] = [task, watch, lease.interrupted]
        try:
            await asyncio.wait(any_of, return_when=asyncio.FIRST_COMPLETED)
        finally:
            watch.cancel()
            await stop(task)
            await stop(watch)
        if not watch.cancelled():
            watch.result()  # it may have met an error of the store
        if not task.cancelled() and not self._history.is_past_deadline(self.now()):
            return task.result()
        if lease.error is not None:
            raise lease.error
        reason = "deadline" if lease.cancel_reason is None else lease.cancel_reason
        return scheduler.ending("run.cancelled", reason=reason)

    async def _watch_until_deadline(self, scheduler: Scheduler, task: "asyncio.Task[Event]") -> None:
        history = self._history
        while not history.is_past_deadline(self.now()):
            await asyncio.sleep(min(_POLL, (history.due or math.inf) - self.now()))
            if history.requests or history.sleeps:
                arrived = await self.arrivals()
                if not task.done():  # else the run has paused without them, and the next resume takes them
                    scheduler.take_up(arrived)

    async def _record(self, event: Event) -> None:
        self._history.add(event)
        await self.commit()

    def _keep(self, event: Event) -> None:
        sequence = None
        if event.kind != "emitted" and is_recorded(event, self._history.opening.data["recording"]):
            sequence = self._lease.add(event)
            self._added += 1
        self._spans.follow(event)
        if self._has_listener:
            self._tell(placed(event, self._key.run_id, sequence), is_ending=event is self._history.ending)

    def _tell(self, event: Event, *, is_ending: bool) -> None:
        if is_ending:
            self._ending = event
        elif self._unshown or event.kind == "step.paused":
            # A request is shown once it is durable, so that a listener can answer it at once.
            self._unshown.append((self._added if event.kind == "step.paused" else 0, event))
            self._show_what_is_ready()
        else:
            self._show(event)

    def _show_what_is_ready(self) -> None:
        while self._unshown and self._unshown[0][0] <= self._durable:
            self._show(self._unshown.popleft()[1])
