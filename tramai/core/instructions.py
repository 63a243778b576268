"""How a schema is stated in a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from tramai.core.messages import Message

_INSTRUCTION = "Answer with one JSON value and nothing else. It must be valid under this JSON Schema:\n"


def schema_instruction(schema: Mapping[str, Any]) -> str:
    return _INSTRUCTION + to_json(schema).decode()


def with_instruction(messages: Sequence[Message], instruction: str) -> list[Message]:
    """It joins the first system message, since some servers refuse a second."""
    if messages and messages[0].role == "system":
        return [Message("system", f"{messages[0].content}\n\n{instruction}"), *messages[1:]]
    return [Message("system", instruction), *messages]


def with_schema(messages: Sequence[Message], schema: Mapping[str, Any]) -> Sequence[Message]:
    """`messages` with the schema stated, unless they state one already."""
    if messages and messages[0].role == "system" and _INSTRUCTION in messages[0].content:
        return messages
    return with_instruction(messages, schema_instruction(schema))
