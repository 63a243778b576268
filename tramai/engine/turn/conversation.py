"""The memory step: history before the call, and one whole turn after it."""

from dataclasses import replace
from typing import cast

from tramai.concurrency.bounded_threads import call_store
from tramai.core.messages import Message
from tramai.core.protocols.memory import ChatMemory, scoped
from tramai.engine.call import Call
from tramai.engine.send.limits import Wait
from tramai.engine.turn.state import Turn

_MEMORY = Wait("the chat memory")


async def begin_turn(call: Call, messages: list[Message]) -> Turn:
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    history = await call_store(memory.load, key)
    system = [message for message in messages if message.role == "system"]
    prompt = [message for message in messages if message.role != "system"]
    return Turn([*system, *map(_neutral, history), *prompt], prompt)


async def store_turn(call: Call, turn: Turn) -> None:
    memory, key = _place(call)
    call.deadline.waits_for(_MEMORY)
    await call_store(memory.append, key, [_neutral(message) for message in turn.kept])


def _place(call: Call) -> tuple[ChatMemory, str]:
    return cast(ChatMemory, call.runtime.memory), scoped(call.options.namespace, call.conversation_id or "")


def _neutral(message: Message) -> Message:
    """A vendor's own data is bound to the messages before it, so it is valid only within its turn."""
    if message.provider_data is None and message.route is None:
        return message
    return replace(message, provider_data=None, route=None)
