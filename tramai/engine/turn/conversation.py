"""The memory step: history before the call, and one whole turn after it."""

from typing import cast

from tramai.concurrency.bounded_threads import call_store
from tramai.core.messages import neutral
from tramai.core.protocols.memory import ChatMemory, scoped
from tramai.engine.call import Call
from tramai.engine.send.limits import Wait
from tramai.engine.turn.state import Turn

_MEMORY = Wait("the chat memory")


async def recall(call: Call, turn: Turn) -> None:
    """Put the conversation so far before the prompt of a turn that has just opened."""
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    history = await call_store(memory.load, key)
    before_prompt = len(turn.messages) - len(turn.kept)
    turn.messages[before_prompt:before_prompt] = map(neutral, history)


async def store_turn(call: Call, turn: Turn) -> None:
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    await call_store(memory.append, key, [neutral(message) for message in turn.kept])


def _place(call: Call) -> tuple[ChatMemory, str]:
    return cast(ChatMemory, call.runtime.memory), scoped(call.options.namespace, call.conversation_id or "")
