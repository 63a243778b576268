"""Keeps what route functions give in the workflow's history, so that a replay does not call them again."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta

from pydantic_core import from_json, to_json
from temporalio import workflow

from tramai.flow.results import Failure
from tramai.flow.schedule.routing import Record, StepFailed
from tramai.flow.temporal import wire
from tramai.flow.temporal.outbox import PIECE, Outbox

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
            decisions = None
            while decisions is None:  # a worker died before it had recorded them
                is_replay = workflow.unsafe.is_replaying()
                text = b"" if is_replay else to_json({id: _outcome(work) for id, (work, _) in batch.items()})
                decisions = await self._recorded(text)
            self._outbox.known.update(name for name, _ in wire.decided_values(decisions))
            for id, (_, future) in batch.items():
                if not future.cancelled():
                    future.set_result(decisions[id])
        self._serving = None

    async def _recorded(self, text: bytes) -> dict[str, Record] | None:
        """What the history has in place of `text`, which a replay does not know."""
        got = bytearray()
        while True:
            await self._make_room()
            part = text[len(got) : len(got) + PIECE]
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
