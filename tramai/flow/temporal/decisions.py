"""Keeps what route functions give in the workflow's history, so that a replay does not call them again."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from functools import cache

from pydantic_core import from_json, to_json
from temporalio import workflow

from tramai.flow.results import Failure
from tramai.flow.schedule.routing import Record, StepFailed
from tramai.flow.temporal import wire
from tramai.flow.temporal.outbox import PIECE, Outbox

_ATTEMPTS = 5
_MAX_IN_ONE_TASK = 800_000  # with what the outbox starts, a workflow task must fit a message of 4 MB


class Decisions:
    """One local activity runs at a time, for all the branches that wait, so a replay keeps their order."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._asked: dict[str, tuple[Callable[[], Record], asyncio.Future[Record]]] = {}
        self._serving: asyncio.Task[None] | None = None
        self._task_began_at = self._task_bytes = 0

    async def of(self, step_id: str, work: Callable[[], Record]) -> Record:
        future: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        self._asked[step_id] = work, future
        if self._serving is None:
            self._serving = asyncio.create_task(self._serve())
        decision = await future
        if "failure" in decision:
            raise StepFailed(Failure(**decision["failure"]))
        return decision

    async def _serve(self) -> None:
        while batch := {id: each for id, each in self._asked.items() if not each[1].cancelled()}:
            self._asked = {}
            decisions = await self._settled({id: work for id, (work, _) in batch.items()})
            self._outbox.known.update(name for name, _ in wire.decided_values(decisions))
            for id, (_, future) in batch.items():
                if not future.cancelled():
                    future.set_result(decisions[id])
        self._serving = None

    async def _settled(self, works: dict[str, Callable[[], Record]]) -> dict[str, Record]:
        text = cache(lambda: to_json({id: _outcome(work) for id, work in works.items()}))
        for _ in range(_ATTEMPTS):
            if (decisions := await self._recorded(text)) is not None:
                return decisions
        message = "The route's values are large, and differed each time that a worker went on recording them."
        return {id: {"failure": asdict(Failure("route_error", id, message, True))} for id in works}

    async def _recorded(self, worked_out: Callable[[], bytes]) -> dict[str, Record] | None:
        """What the history has, piece by piece. `None` if a worker took over halfway with other values."""
        got = bytearray()
        while True:
            await self._make_room()
            text = b"" if workflow.unsafe.is_replaying() else worked_out()
            part = text[len(got) : len(got) + PIECE] if text.startswith(got) else b""
            kind = wire.MORE if len(got) + PIECE < len(text) else wire.LAST if got else wire.WHOLE
            piece: bytes = await workflow.execute_local_activity(
                wire.DECIDE,
                part and kind + part,
                result_type=bytes,
                start_to_close_timeout=timedelta(seconds=10),
            )
            self._task_bytes += len(piece)
            self._outbox.spare_events += 1
            self._outbox.spare_bytes += len(piece) + 300
            got += piece[1:]
            if not piece.startswith(wire.MORE):
                return from_json(got) if piece else None

    async def _make_room(self) -> None:
        if self._task_began_at != workflow.info().get_current_history_length():
            self._task_bytes = 0
        elif self._task_bytes >= _MAX_IN_ONE_TASK:
            self._task_bytes = 0
            self._outbox.spare_events += 6
            await (await self._outbox.flush())  # which ends the workflow task
        self._task_began_at = workflow.info().get_current_history_length()


def _outcome(work: Callable[[], Record]) -> Record:
    try:
        return work()
    except StepFailed as failed:
        return {"failure": asdict(failed.failure)}
