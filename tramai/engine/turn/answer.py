"""Reads a reply as the method's value, and has the user's validators judge it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tramai.concurrency.bounded_threads import LONG_TEXT, off_the_loop
from tramai.concurrency.threads import call_plugin, in_thread
from tramai.core.errors import Reject
from tramai.engine.call import Call
from tramai.engine.events import Items, View
from tramai.engine.output import AnswerFormat, Output
from tramai.engine.send.limits import Wait
from tramai_structured.validators import AsyncValidators

T = TypeVar("T")

_VALIDATORS = Wait("its reply to be validated")


class Answer(NamedTuple):
    value: Any
    text: str
    format: AnswerFormat


async def read_answer(call: Call, text: str, format: AnswerFormat) -> Any:
    """The value in `text`. Raises a `ValueError` that tells the model what to correct."""
    output, events = call.binding.output, call.events
    view = None if events is None else events.view
    value, owed = await run_reader(call, len(text), _read, output, text, format, view)
    if call.binding.operation.validators:
        await run_validators(call, value)
    if owed and events is not None:
        events.put(Items(owed))
        await events.caught_up(call.deadline)
    return value


async def run_reader(call: Call, length: int, read: Callable[..., T], *arguments: Any) -> T:
    """Run `read` in the right place for the validators of the user's type, and for that much text."""
    if call.sources is not None:
        read = partial(call.sources.checking, read)
    if call.binding.output.has_async_validators:
        validators = AsyncValidators()
        call.deadline.waits_for(_VALIDATORS)
        try:
            return await (in_thread if call.caller is None else call.caller.run)(
                validators.serving, read, *arguments
            )
        finally:
            validators.cancel()
    if call.binding.output.schema is None or (call.caller is None and length < LONG_TEXT):
        return read(*arguments)
    call.deadline.waits_for(_VALIDATORS)
    return await (off_the_loop if call.caller is None else call.caller.run)(read, *arguments)


async def run_validators(call: Call, value: Any) -> None:
    """Raises `Refused` with the reason of the first of the operation's validators that refuses `value`."""
    run = call_plugin if call.caller is None else call.caller.call_plugin
    for validator in call.binding.operation.validators:
        call.deadline.waits_for(_VALIDATORS)
        arguments = {name: call.arguments[name] for name in validator.parameters}
        try:
            verdict = await run(validator.function, value, **arguments)
        except (ValueError, Reject) as refusal:
            verdict = refusal
        validator.judge(verdict)


def _read(output: Output, text: str, format: AnswerFormat, view: View | None) -> tuple[Any, Any]:
    value = output.read(text, format)
    return value, () if view is None else view.finish(value, text)
