"""An answer that is not a fresh reply: a final tool's result, or what a turn ended with before."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic_core import from_json

from tramai.core.errors import StructuredOutputError
from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.events import Items, ReplyStarted
from tramai.engine.output import PLAIN, AnswerFormat
from tramai.engine.turn.answer import Answer, run_reader
from tramai.engine.turn_state import Turn


def end_with_result(call: Call, turn: Turn, encoded: str) -> None:
    """Make a final tool's result, given as JSON, the turn's last message."""
    text = from_json(encoded) if call.binding.output.type is str else encoded
    turn.end(Message("assistant", text), encoded, is_data=True)


async def known_answer(call: Call, turn: Turn, at_hand: Sequence[Any] = ()) -> Answer:
    """The answer of a turn that has ended. A stream's reader is given it as if it were a reply."""
    assert turn.answer is not None
    output, events, text = call.binding.output, call.events, turn.kept[-1].content
    format = PLAIN if turn.answer_is_data else output.format(turn.mode)
    read = (
        partial(output.validate, turn.answer) if turn.answer_is_data else partial(output.read, text, format)
    )
    await show(call, text, format)
    try:
        value = at_hand[0] if at_hand else await run_reader(call, len(text), read)
        if events is not None and (
            owed := await run_reader(call, len(text), events.view.finish, value, text)
        ):
            events.put(Items(owed))
            await events.caught_up(call.deadline)
    except ValueError as error:
        raise StructuredOutputError(text, turn.repairs + 1, reason=str(error)) from error
    return Answer(value, text, format)


async def show(call: Call, text: str, format: AnswerFormat) -> None:
    """Give a stream's reader text that no provider is sending now."""
    if (events := call.events) is not None:
        events.put(ReplyStarted(format.form, events.why_again))
        if text:
            events.put(text)
        await events.caught_up(call.deadline)
