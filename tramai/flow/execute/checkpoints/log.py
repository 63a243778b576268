"""What a step's checkpoints add up to, and the writing of new ones.

The data of a `step.checkpoint` has a `version`, and then one of:

    call, name, turn, usage, cost   a call's turn has changed; `turn` is that change, as JSON text
    attempt, feedback, retired      an attempt failed; the `retired` calls are to be asked afresh
    dropped, forgiven               `force` dropped these calls, or let their interrupted tools run again
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tramai.core.errors import StoreError
from tramai.core.usage import NO_USAGE, Usage
from tramai.engine.turn.saving.codec import VERSION, read_turn
from tramai.engine.turn_state import ToolResult, Turn
from tramai.flow.execute.checkpoints.changes import change, changed
from tramai.flow.values import Json


@dataclass(frozen=True, slots=True)
class Recorded:
    """One call, with its turn as JSON data."""

    name: str
    turn: Mapping[str, Any]

    @property
    def has_acted(self) -> bool:
        return bool(self.turn.get("has_acted"))

    @property
    def unsafe_tools(self) -> list[str]:
        """The tools that began and have no result, and must not run twice."""
        return list((self.turn.get("round") or {}).get("unsafe", {}).values())


class CheckpointLog:
    """It is changed only on the step's loop. `record` returns once its data is durable."""

    def __init__(self, earlier: Iterable[Json], record: Callable[[dict[str, Json]], Awaitable[None]]) -> None:
        self._record = record
        self.calls: dict[str, Recorded] = {}
        self.earlier_results: dict[str, ToolResult] = {}  # of the retired calls' tools with an effect
        self.attempt, self.feedback = 1, None
        self.usage, self.costs = NO_USAGE, list[float]()  # that this process has journalled
        self._writing: dict[str, asyncio.Task[None]] = {}  # the latest write of each call
        try:
            for data in earlier:
                self._apply(data)
            for id in self.calls:
                self.turn_of(id)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StoreError(
                f"The step's checkpoints are damaged ({error}). Restore the run from a backup."
            ) from None

    def turn_of(self, id: str) -> Turn | None:
        return None if (call := self.calls.get(id)) is None else read_turn(call.turn)

    async def save(
        self, id: str, name: str, turn: Mapping[str, Any], usage: Usage, cost: float | None
    ) -> None:
        old = self.calls.get(id)
        if old is not None and old.turn == turn and usage == NO_USAGE:
            return
        self.usage += usage
        self.costs.append(cost or 0.0)
        # As text, since a turn may hold what the journal's JSON refuses, such as half of a character.
        text = json.dumps(change(old and old.turn, turn), separators=(",", ":"))
        await self.write(call=id, name=name, turn=text, usage=asdict(usage), cost=cost)

    async def write(self, **data: Json) -> None:
        """A write is never given up halfway, or the next change would build on one that was not stored."""
        self._apply(data := {"version": VERSION, **data})
        before = self._writing.get(key := data.get("call", ""))

        async def in_order() -> None:
            if before is not None:
                await before
            await self._record(data)

        task = self._writing[key] = asyncio.create_task(in_order())
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(task)

    async def written(self) -> None:
        """Wait for the writes of calls that were cancelled meanwhile."""
        await asyncio.gather(*map(asyncio.shield, self._writing.values()))

    def _apply(self, data: Json) -> None:
        if data["version"] > VERSION:
            raise StoreError(
                f"The step's checkpoints have the newer version {data['version']}, and this release reads "
                f"version {VERSION}. Upgrade tramai."
            )
        if "call" in data:
            old = self.calls.get(data["call"])
            turn = changed(old and old.turn, json.loads(data["turn"]))
            self.calls[data["call"]] = Recorded(data["name"], turn)
        if "attempt" in data:
            self.attempt, self.feedback = data["attempt"], data["feedback"]
        for id in data.get("retired", ()):
            results = read_turn(self.calls.pop(id).turn).tool_results
            self.earlier_results |= {key: result for key, result in results.items() if result.has_effect}
        for id in data.get("dropped", ()):
            del self.calls[id]
        for id in data.get("forgiven", ()):
            call = self.calls[id]
            self.calls[id] = Recorded(call.name, changed(call.turn, {"merge": {"round": _NONE_UNSAFE}}))


_NONE_UNSAFE: Json = {"merge": {"unsafe": {"set": {}}}}
