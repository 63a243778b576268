"""The recorded calls of one attempt at a stage, and what may stop it: a pause, or an unknown outcome."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import NoReturn

from tramai.core.messages import ToolCall
from tramai.engine.scope import Suspended
from tramai.flow.execute.checkpoints.log import CheckpointLog
from tramai.flow.schedule.step import Step
from tramai.flow.values import Json

# Seconds that other calls get to catch up: to be made again, or to ask for approvals of their own.
PATIENCE = 1.0


class Attempt:
    """All of this runs on the step's loop. `forcible` are the calls whose records `force` may drop."""

    def __init__(self, step: Step, log: CheckpointLog, forcible: set[str]) -> None:
        self.log, self._step, self._forcible = log, step, forcible
        self.requests: dict[str, Json] = {}  # approvals that have no answer yet
        self.made: dict[str, str] = {}  # the names of its calls so far, by id
        self._unknown: str | None = None
        self._active: set[str] = set()
        self._parked: set[str] = set()
        self._running: set[str] = set()  # the calls whose tools are running
        self._is_ending = self._has_ended = False
        self._news = asyncio.Event()

    @property
    def unknown(self) -> str | None:
        """Why the step's outcome is unknown, if it is."""
        for id, call in self.log.calls.items():
            if call.unsafe_tools and (self._has_ended or id not in self._active):
                return (
                    f"The tool {call.unsafe_tools[0]!r} of {call.name} was interrupted, and may have had its "
                    "effect. If not, resume with force=True."
                )
        return self._unknown

    async def enter(self, id: str, name: str) -> None:
        if self._is_ending:
            raise Suspended
        self.made[id] = name
        self._forcible.discard(id)
        self._active.add(id)
        self._news.set()

    def leave(self, id: str) -> None:
        self._active.discard(id)
        self._news.set()

    async def start_tools(self, id: str, has_effect: bool) -> None:
        if has_effect and self._not_made_again() and not self._is_stopping():
            await self._until(lambda: not self._not_made_again(), PATIENCE)
            await self._check_made_again(f"{self.made[id]} may run no tool with an effect")
        if self._is_stopping():
            await self._suspend(id)
        self._running.add(id)

    def end_tools(self, id: str) -> None:
        self._running.discard(id)
        self._news.set()

    async def approvals(self, id: str, waiting: Sequence[ToolCall]) -> Mapping[str, bool]:
        key, answers = self.log.calls[id].turn["key"], self._step.answers
        ids = {each.id: f"{self._step.id}/approval-{_digest(key, each.id)}" for each in waiting}
        if all(request in answers for request in ids.values()):
            return {call: answers[request] for call, request in ids.items()}
        for each in waiting:
            value = {"tool": each.name, "arguments": json.loads(each.arguments)}
            self.requests[ids[each.id]] = {"id": ids[each.id], "value": value, "round": id}
        await self._suspend(id)

    async def finish_tools(self) -> None:
        """Let no call and no tool begin, and wait until those tools that run have their results recorded."""
        self._is_ending = True
        self._news.set()
        await self._until(lambda: self._has_ended or not self._running)

    async def check_may_complete(self) -> None:
        if not self.requests:
            new = [name for id, name in self.made.items() if id in self.log.calls]
            await self._check_made_again(
                f"the stage cannot complete with {', '.join(dict.fromkeys(new)) or 'no call'}"
            )

    def end(self) -> None:
        """A call that outlives this, as in a thread, can record nothing more, and so starts no tool."""
        self._is_ending = self._has_ended = True
        self._news.set()

    def check_not_ended(self) -> None:
        if self._has_ended:
            raise Suspended

    def _is_stopping(self) -> bool:
        return self._is_ending or self.unknown is not None

    def _not_made_again(self) -> list[str]:
        return [id for id, call in self.log.calls.items() if call.has_acted and id not in self.made]

    async def _check_made_again(self, consequence: str) -> None:
        if dropped := [id for id in self._not_made_again() if id in self._forcible]:
            await self.log.write(dropped=dropped)
        if missing := self._not_made_again():
            self._unknown = self._unknown or (
                f"An earlier call of {self.log.calls[missing[0]].name} began a tool with an effect, or asked "
                f"for approval, and was not made again with the same arguments. So {consequence}. "
                "Take the time and random values from an earlier stage. To drop that call's record, "
                "resume with force=True."
            )

    async def _suspend(self, id: str) -> NoReturn:
        """Unwinding the stage cancels its other calls, so first their tools get to finish."""
        self._parked.add(id)
        self._news.set()
        await self._until(lambda: self._is_stopping() or self._active <= self._parked, PATIENCE)
        await self.finish_tools()
        raise Suspended

    async def _until(self, condition: Callable[[], bool], seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._news.clear()
                    await self._news.wait()


def _digest(*parts: str) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:12]
