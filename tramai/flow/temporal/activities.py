"""What a worker does for the workflow. Each activity gets a piece of the log, and its packed fields."""

import asyncio
import contextlib
from dataclasses import asdict, replace
from typing import Any

from cachetools import LRUCache
from pydantic_core import from_json, to_json
from temporalio import activity
from temporalio.exceptions import ApplicationError

from tramai.concurrency.bounded_threads import call_store
from tramai.core.errors import ConfigurationError
from tramai.flow.catalog import Catalog
from tramai.flow.events import Event, is_recorded
from tramai.flow.execute import children
from tramai.flow.execute.spans import StepSpans, tracer_among
from tramai.flow.execute.stage_runner import StageRunner
from tramai.flow.results import Failure, RunError
from tramai.flow.schedule.step import Step
from tramai.flow.temporal import wire
from tramai.flow.temporal.backend import MARKED_FIELDS
from tramai.flow.temporal.checkpoints import Checkpoints
from tramai.flow.temporal.library import Library
from tramai.flow.temporal.reader import HistoryReader
from tramai.flow.values.marks import with_marks
from tramai.service.options import call_options
from tramai.storage.sessions import SessionStore

HEARTBEAT = 0.5  # seconds. A cancellation comes as the answer to one.
_CACHE_BYTES = 64_000_000
_PIECES = ""  # in place of a value's name: the pieces of a decision so far
_NO_FIELDS = b'{"inline":{},"named":{}}'


class Activities:
    def __init__(self, library: Library, catalog: Catalog, sessions: SessionStore | None) -> None:
        self._library, self._catalog, self._sessions = library, catalog, sessions
        self._values: LRUCache[tuple[str | None, str], bytes] = LRUCache(_CACHE_BYTES, getsizeof=len)
        self._reading = asyncio.Lock()  # so that a fork's steps read the history once

    @activity.defn(name=wire.OPEN)
    async def open(self, piece: bytes, packed: bytes) -> bytes:
        """Check that the run can begin, and give its stored session."""
        fields = await self._unpack(piece, packed)
        try:
            self._catalog.services(self._library.find(fields["flow"]))
            key = fields["session_key"]
            session = to_json({} if key is None else dict(await call_store(self._store().load, key)))
            if problem := wire.size_problem("The stored session", session):
                raise RunError(problem)
        except (RunError, ConfigurationError) as error:
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None
        return session

    @activity.defn(name=wire.SAVE)
    async def save(self, piece: bytes, packed: bytes) -> bytes:
        fields = await self._unpack(piece, packed)
        await call_store(self._store().save, fields["session_key"], fields["changed"], fields["removed"])
        return b""

    @activity.defn(name=wire.RECORD)
    async def record(self, piece: bytes, packed: bytes) -> bytes:
        """Scheduling this put `piece` in the history, which is all that it is for."""
        return b""

    @activity.defn(name=wire.DECIDE)
    async def decide(self, piece: bytes) -> bytes:
        """A local activity, whose result puts a piece of decisions in the history."""
        run = activity.info().workflow_run_id
        earlier = self._values.pop((run, _PIECES), b"")
        whole = piece[1:] if piece.startswith(wire.WHOLE) else earlier + piece[1:]
        # This only saves steps from reading the history, so pieces that another worker took may be missing.
        with contextlib.suppress(ValueError, AttributeError):
            if piece.startswith(wire.MORE):
                self._values[run, _PIECES] = whole
            else:
                self._values.update(
                    ((run, name), text) for name, text in wire.decided_values(from_json(whole))
                )
        return piece

    @activity.defn(name=wire.CANCEL_CHILDREN)
    async def cancel_children(self, piece: bytes, packed: bytes) -> bytes:
        fields = await self._unpack(piece, packed)
        await children.cancel(fields["run_id"], fields["children"], fields["reason"])
        return b""

    @activity.defn(name=wire.STEP)
    async def step(self, piece: bytes, packed: bytes, later: bytes = _NO_FIELDS) -> bytes:
        """The step's events. A stage's failure is among them, so Temporal does not retry it."""
        events: list[Event] = []
        beating = asyncio.create_task(_beat())
        try:
            fields = await self._unpack(piece, packed) | await self._unpack(b"", later)
            events.append(await self._perform(fields, events))
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if not (events and details and details.cancel_requested):
                raise
        finally:
            beating.cancel()
        return _within_limit(events)

    async def _perform(self, fields: dict[str, Any], events: list[Event]) -> Event:
        graph = self._library.find(fields.pop("flow") | {"outline": fields.pop("outline", None)})
        options = {"namespace": fields.pop("namespace"), "metadata": fields.pop("metadata", {})}
        trace, checkpoints = fields.pop("trace", None), Checkpoints(fields.pop("ticket", None))
        for name in MARKED_FIELDS:
            fields[name] = with_marks(fields[name], fields.pop(f"{name}_marks", None))
        fields |= {name: tuple(fields.get(name, ())) for name in ("notes", "checkpoints")}
        step = Step(**fields)

        def emit(event: Event) -> None:
            if event.kind != "emitted" and is_recorded(event, step.recording):
                events.append(event)

        async def record(event: Event) -> None:
            if event.kind == "step.checkpoint":
                await checkpoints.record(event)
            else:
                emit(event)

        spans = StepSpans(tracer_among(self._catalog.observers()), step.run_id, trace)
        spans.follow(Event("step.started", 0, step.id, step.stage))
        try:
            with call_options(**options), spans.inside(step.id):
                runner = StageRunner(graph, step, self._catalog.services(graph), emit, record)
                result = await checkpoints.guarding(runner.run(), step)
            spans.follow(result)
        finally:
            spans.close()
        return result

    async def _unpack(self, piece: bytes, packed: bytes) -> dict[str, Any]:
        fields, run = from_json(packed), activity.info().workflow_run_id
        self._values.update(((run, name), text) for name, text in wire.values_in(piece))
        named = {field: from_json(await self._value(name)) for field, name in fields["named"].items()}
        return {**fields["inline"], **named}

    async def _value(self, name: str) -> bytes:
        info = activity.info()
        key = info.workflow_run_id, name
        if key not in self._values:
            async with self._reading:
                if key not in self._values:
                    reader = HistoryReader(activity.client(), info.workflow_id or "", info.workflow_run_id)
                    await reader.read()
                    self._values.update(((key[0], each), text) for each, text in reader.values.items())
                    if name in reader.values:  # the cache may be too small for all of them
                        return reader.values[name]
        if key not in self._values:
            raise RunError(
                f"The run's history lacks {name!r}. Restore the route functions that it began with."
            )
        return self._values[key]

    def _store(self) -> SessionStore:
        if self._sessions is None:
            raise ConfigurationError(
                "A session_id needs a store that all workers share. Pass temporal_worker(sessions=...)."
            )
        return self._sessions


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(HEARTBEAT)


def _within_limit(events: list[Event]) -> bytes:
    """Temporal would refuse a larger result, and run the stage again."""
    lines, last = wire.event_lines(events), events[-1]
    if (problem := wire.size_problem("The step's output and recording", lines, events)) is None:
        return lines
    if last.kind != "step.stopped":
        failure = asdict(Failure("invalid_output", last.step_id or "", problem))
        spent = {key: value for key, value in last.data.items() if key in ("attempts", "usage", "cost")}
        last = replace(last, kind="step.failed", data={"failure": failure, **spent})
    return wire.event_lines([last])
