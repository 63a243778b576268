"""An operation's examples, as earlier turns of its calls."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic_core import PydanticSerializationError, to_json

from tramai.core.cases import Case
from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message
from tramai.engine.output import AnswerFormat, Output
from tramai.service.definition import Operation
from tramai.service.inputs.quoted import Sources, texts_in

# The `provider_data` of an example's answer. It is how a request finds the answers that it must reshape.
EXAMPLE = "tramai.example"


def example_messages(
    operation: Operation, output: Output, cases: Iterable[Case], problems: list[str]
) -> tuple[Message, ...]:
    """A prompt and an answer for each of `cases`. Those that do not fit the method go to `problems`."""
    messages: list[Message] = []
    for position, case in enumerate(cases):
        try:
            messages += _turn(operation, output, case)
        except (ConfigurationError, ValueError) as error:
            problems.append(f"examples[{position}] cannot be used. {error}")
    return tuple(messages)


def as_asked(answer: Message, format: AnswerFormat) -> Message:
    """An example's answer for one route. Where the schema is wrapped in an object, so is the answer."""
    key = format.form.key if format.form else None
    content = f"{{{to_json(key).decode()}:{answer.content}}}" if key else answer.content
    return replace(answer, content=content, provider_data=None)


def _turn(operation: Operation, output: Output, case: Case) -> tuple[Message, Message]:
    parameters = dict(list(operation.signature.parameters.items())[1:])
    for name in case.arguments:
        if name not in parameters:
            raise ValueError(f"The method has no parameter {name!r}. {suggest(name, parameters)}")
    arguments = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    arguments |= case.arguments
    if missing := [name for name in operation.prompt.user_names if name not in arguments]:
        raise ValueError(f"It lacks the argument {', '.join(map(repr, missing))}.")
    if output.type is type(None):
        raise ValueError("The method returns nothing, so there is no answer to show.")
    try:
        expected = to_json(case.expected, round_trip=True).decode()
    except PydanticSerializationError as error:
        raise ValueError(f"Its expected value is not JSON data: {error}") from None
    sources = Sources(
        texts_in([arguments.get(name) for name in operation.roles.sent]) if output.quotes else ()
    )
    value = sources.checking(output.validate, expected)
    answer = Message("assistant", value if output.schema is None else expected, provider_data=EXAMPLE)
    return operation.prompt.user_message(arguments), answer
