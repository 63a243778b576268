"""Reads a run from its workflow's history, which needs no worker."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from pydantic_core import from_json
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import EventType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from tramai.core.errors import ConfigurationError, StoreError, TramaiError
from tramai.flow.events import Event
from tramai.flow.results import RunError
from tramai.flow.schedule.history import History
from tramai.flow.temporal import wire

_PATIENCE = 10.0  # seconds for some worker to get past a failed workflow task
_ERRORS = {error.__name__: error for error in (ConfigurationError, RunError)}


class HistoryReader:
    """`refusal` says why the run never began, and `obstacle` why no worker can go on with it."""

    def __init__(self, client: Client, workflow_id: str, workflow_run_id: str | None = None) -> None:
        self._client, self.handle = client, client.get_workflow_handle(workflow_id, run_id=workflow_run_id)
        self.events: list[Event] = []
        self.history = History()
        self.history.on_event = self._keep
        self.values: dict[str, bytes] = {}
        self.refusal: TramaiError | None = None
        self.obstacle: RunError | None = None
        self._seen = 0
        self._activities: dict[int, str] = {}
        self._log = bytearray()  # a line that is not whole yet
        self._decisions = bytearray()
        self.version = wire.VERSION
        self.namespace: str | None = None
        self.run_id = ""

    async def read(self) -> None:
        async for event in self.handle.fetch_history_events():
            await self._take(event)

    async def follow(self, until: Callable[[], bool], show: Callable[[Event], None] = lambda _: None) -> None:
        """Read on as the run goes on. `show` gets the events that were not read before."""
        shown = len(self.events)
        try:
            async with asyncio.timeout(None) as timer:
                async for event in self.handle.fetch_history_events(wait_new_event=True):
                    await self._take(event)
                    if len(self.events) > 1:  # by now the first has the stored session
                        for each in self.events[shown:]:
                            show(each)
                        shown = len(self.events)
                    if self.refusal or until():
                        return
                    if self.obstacle is None:
                        timer.reschedule(None)
                    elif timer.when() is None:
                        timer.reschedule(asyncio.get_running_loop().time() + _PATIENCE)
        except TimeoutError as error:
            raise self.obstacle or error from None

    async def watch(self, after: int) -> AsyncIterator[Event]:
        """The events past the first `after`, until the run is not running. `read` comes first."""
        changes = self.handle.fetch_history_events(wait_new_event=True)
        while True:
            if len(self.events) > 1:  # by now the first has the stored session
                for event in self.events[after:]:
                    yield event
                after = max(after, len(self.events))
            if self.refusal is not None:
                raise self.refusal
            if self.history.ending is not None:  # it may have gone on while the caller was busy
                known = len(self.events)
                await self.read()
                if len(self.events) == known:
                    return
            elif (change := await anext(changes, None)) is None:
                return
            else:
                await self._take(change)

    def _keep(self, event: Event) -> None:
        self.events.append(replace(event, run_id=self.run_id, sequence=len(self.events) + 1))

    async def _take(self, event: HistoryEvent) -> None:
        if event.event_id <= self._seen:
            return
        self._seen = event.event_id
        found = getattr(event, event.WhichOneof("attributes") or "event_id")
        match event.event_type:
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                start = wire.read_start(await self._first(found.input))
                self.version, self.namespace, self.run_id = (
                    start["version"],
                    start["namespace"],
                    start["run_id"],
                )
                self.history.add(start["opening"])
            case EventType.EVENT_TYPE_MARKER_RECORDED if found.details["result"].payloads:
                self._take_decisions(await self._first(found.details["result"]))
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED:
                if found.accepted_request.input.name == wire.CHECKPOINT:
                    self._take_lines(await self._first(found.accepted_request.input.args))
            case EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                self._activities[event.event_id] = found.activity_type.name
                self._take_piece(await self._first(found.input))
            case EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
                activity = self._activities.pop(found.scheduled_event_id)
                if activity == wire.OPEN:
                    self.history.opening.data["session"] |= from_json(await self._first(found.result))
                elif activity == wire.STEP:
                    self._take_lines(await self._first(found.result))
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
                self._take_piece(await self._first(found.result))
            case EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                self.obstacle = None
            case EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
                cause = await self._error(found.failure)
                self.obstacle = RunError(
                    "The run is kept, but it cannot go on until a worker has the flow and the route "
                    f"functions that it began with. The worker said: {cause}"
                )
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED if len(self.events) == 1:
                self.refusal = await self._error(found.failure)
            case (
                EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED
                | EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED
                | EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT
                | EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED
            ):
                reason = f"Temporal ended the workflow. {getattr(found, 'reason', '')}".strip()
                time = event.event_time.ToMilliseconds() / 1000
                self.history.add(Event("run.cancelled", time, data={"reason": reason}))

    def _take_piece(self, piece: bytes) -> None:
        whole, newline, rest = piece.rpartition(b"\n")
        if newline:
            self._take_lines(bytes(self._log) + whole)
            self._log.clear()
        self._log += rest

    def _take_decisions(self, piece: bytes) -> None:
        self._decisions += piece[1:]
        if piece.startswith((wire.WHOLE, wire.LAST)):
            self.values.update(wire.decided_values(from_json(self._decisions)))
        if not piece.startswith(wire.MORE):
            self._decisions.clear()

    def _take_lines(self, lines: bytes) -> None:
        self.values.update(wire.values_in(lines))
        for event in wire.events_in(lines, self.values):
            self.history.add(event)

    async def _first(self, payloads: Payloads) -> Any:
        return (await self._client.data_converter.decode(payloads.payloads[:1]))[0]

    async def _error(self, failure: Failure) -> TramaiError:
        error = await self._client.data_converter.decode_failure(failure)
        if isinstance(error, ApplicationError):
            return _ERRORS.get(error.type or "", StoreError)(error.message)
        return StoreError(str(error))
