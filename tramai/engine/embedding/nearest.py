"""A tuning's nearest cases, as examples in a call."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json

from tramai.core.cases import Case
from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.examples import example_messages
from tramai.engine.turn.answer import run_reader
from tramai.learned.tuned import HeldCase, input_text
from tramai.service.definition import Operation
from tramai_structured.adapter import adapt

_MOST_EXAMPLE_CHARACTERS = 12_000  # in all; the nearest case is shown whatever its length


async def with_examples(call: Call, nearest: Sequence[HeldCase]) -> Call:
    binding, shown, length = call.binding, list[HeldCase](), 0
    for case in nearest:
        length += len(input_text(case.arguments)) + len(to_json(case.expected))
        if shown and length > _MOST_EXAMPLE_CHARACTERS:
            break
        shown.insert(0, case)  # the nearest comes last, where a model heeds it most

    def render() -> tuple[Message, ...]:
        cases = [Case(_typed(binding.operation, each), each.expected) for each in shown]
        # A case that is no valid answer, as when it gives only some of the fields, is left out.
        return example_messages(binding.operation, binding.output, cases, [])

    messages, declared = await run_reader(call, length, render), len(binding.examples)
    earlier = (*call.earlier[:declared], *messages, *call.earlier[declared:])
    return replace(call, earlier=earlier, _context=call.context)


def _typed(operation: Operation, case: HeldCase) -> dict[str, Any]:
    """A case's arguments as their parameters' types, since a template may reach into them."""
    parameters, names = operation.signature.parameters, operation.local_names or None
    return {name: _value(text, parameters[name].annotation, names) for name, text in case.arguments.items()}


def _value(text: str, annotation: Any, names: Any) -> Any:
    if annotation is str:
        return text
    for encoded in (text, to_json(text)):
        try:
            return adapt(annotation, names)[0].validate_json(encoded, by_name=True)
        except (ValueError, TypeError):
            continue
    try:  # an interceptor has changed it, so that it is no longer of its type
        return from_json(text)
    except ValueError:
        return text
