"""The memory step: history before the call, and one whole turn after it."""

from collections.abc import Sequence
from typing import Any, cast

from tramai.concurrency.bounded_threads import call_store
from tramai.core.messages import Message, neutral
from tramai.core.protocols.memory import TIME_TO_LOAD, ChatMemory, scoped
from tramai.core.variables import Assigned
from tramai.engine.call import Call
from tramai.engine.scope import Scope, inside
from tramai.engine.send.limits import Wait
from tramai.engine.turn_state import Turn
from tramai.service.options import applied

_MEMORY = Wait("the chat memory")


async def recall(call: Call, turn: Turn) -> None:
    """Put the conversation so far before the prompt of a turn that has just opened."""
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    history = await _load(call, memory, key)
    before_prompt = len(turn.messages) - len(turn.kept)
    turn.messages[before_prompt:before_prompt] = recalled = list(map(neutral, history))
    turn.recalled, turn.recalled_at = len(recalled), before_prompt


async def _load(call: Call, memory: ChatMemory, key: str) -> Any:
    """A memory that summarises makes model calls, which count as calls inside a tool do."""
    if not hasattr(type(memory), "_calls_models"):
        return await call_store(memory.load, key)
    if call.tally.inner_charges is None:
        call.tally.inner_charges = []
    scope = Scope(call.tally.inner_charges, step=call.scope.step if call.scope else None)
    options = call.options.inherited(call.deadline.at)
    with applied(options), inside(scope), Assigned(TIME_TO_LOAD, call.time_left() / 2):
        return await call_store(memory.load, key)


async def store_turn(call: Call, turn: Turn) -> None:
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    await call_store(memory.append, key, [neutral(message) for message in turn.kept])


async def has_turn(call: Call, turn: Turn) -> bool:
    """Whether the memory has the turn's messages more often than it had when the turn began."""
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    before = turn.messages[: next(n for n, each in enumerate(turn.messages) if each is turn.kept[0])]
    own = _spoken(turn.kept)
    return _occurrences(own, _spoken(await _load(call, memory, key))) > _occurrences(own, _spoken(before))


def _spoken(messages: Sequence[Message]) -> list[tuple[str, str]]:
    return [(each.role, each.content) for each in messages]


def _occurrences(part: list[tuple[str, str]], whole: list[tuple[str, str]]) -> int:
    return sum(whole[start : start + len(part)] == part for start in range(len(whole)))


def _place(call: Call) -> tuple[ChatMemory, str]:
    return cast(ChatMemory, call.runtime.memory), scoped(call.options.namespace, call.conversation_id or "")
