"""Reads a reply as the method's value, in the right place for the user's validators."""

from typing import Any

from tramai.concurrency.bounded_threads import LONG_TEXT, off_the_loop
from tramai.engine.call import Call
from tramai.engine.events import Items, View
from tramai.engine.output import AnswerFormat, Output
from tramai.engine.send.limits import Wait

_VALIDATORS = Wait("its reply to be validated")


async def read_answer(call: Call, text: str, format: AnswerFormat) -> Any:
    """The value in `text`. Raises a `ValueError` that tells the model what to correct."""
    output, events = call.binding.output, call.events
    arguments = output, text, format, None if events is None else events.view
    if output.schema is None or (call.caller is None and len(text) < LONG_TEXT):
        value, owed = _read(*arguments)
    else:
        call.deadline.waits_for(_VALIDATORS)
        value, owed = await (off_the_loop if call.caller is None else call.caller.run)(_read, *arguments)
    if owed and events is not None:
        events.put(Items(owed))
        await events.caught_up(call.deadline)
    return value


def _read(output: Output, text: str, format: AnswerFormat, view: View | None) -> tuple[Any, Any]:
    value = output.read(text, format)
    return value, () if view is None else view.finish(value, text)
