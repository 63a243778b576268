"""The repair loop: ask until a reply is valid."""

from typing import Any

from tramai.core.errors import StructuredOutputError
from tramai.core.messages import Message
from tramai.engine.call import Call, Transcript
from tramai.engine.turn.loop import ToolLoop

_CORRECTION = "Your reply could not be used:\n{}\nAnswer again in full, with this corrected."


async def valid_answer(call: Call, transcript: Transcript) -> Any:
    """The value of the first valid reply, which is added to `transcript`."""
    loop, replies = ToolLoop(call), 0
    while True:
        reply = await loop.reply(transcript, replies)
        replies += 1
        try:
            value = call.binding.output.read(reply.content, call.shape)
            if call.sink is not None:
                await call.sink.finish(value, reply.content)
        except ValueError as error:
            call.observers.tell("on_structured_parse_failure", reply.content, str(error))
            if replies > call.binding.settings.max_repairs or (call.sink is not None and call.sink.yielded):
                raise StructuredOutputError(reply.content, replies, reason=str(error)) from error
            correction = [Message("user", _CORRECTION.format(error))]
        else:
            transcript.add(reply)
            return value
        if reply.content.strip():  # vendors refuse an empty assistant message
            transcript.sent.append(reply)
        transcript.sent += await call.runtime.interceptors.request(call.context, correction)
