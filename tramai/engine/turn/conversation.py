"""The memory step: history before the call, and one whole turn after it."""

from dataclasses import replace
from typing import cast

from tramai.concurrency.threads import call_plugin
from tramai.core.messages import Message
from tramai.core.protocols.memory import ChatMemory, scoped
from tramai.engine.call import Call, Transcript


async def resume(call: Call, messages: list[Message]) -> Transcript:
    memory, key = _place(call)
    history = await call_plugin(memory.load, key)
    system = [message for message in messages if message.role == "system"]
    turn = [message for message in messages if message.role != "system"]
    return Transcript([*system, *map(_neutral, history), *turn], turn)


async def store(call: Call, transcript: Transcript) -> None:
    memory, key = _place(call)
    await call_plugin(memory.append, key, [_neutral(message) for message in transcript.turn])


def _place(call: Call) -> tuple[ChatMemory, str]:
    return cast(ChatMemory, call.runtime.memory), scoped(call.options.namespace, call.conversation_id or "")


def _neutral(message: Message) -> Message:
    """A vendor's own data is bound to the messages before it, so it is valid only within its turn."""
    if message.provider_data is None and message.route is None:
        return message
    return replace(message, provider_data=None, route=None)
