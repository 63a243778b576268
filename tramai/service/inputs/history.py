"""Checks the earlier messages that a caller brings. They come from outside, so nothing in them is trusted."""

from collections.abc import Sequence
from dataclasses import replace

from tramai.core.checks import a_type
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message, ToolCall, neutral
from tramai.core.model_text import well_formed


def checked_history(name: str, history: object) -> list[Message]:
    """The messages of the History parameter `name`, as a model may be sent them."""
    if history is None:
        return []
    if not isinstance(history, Sequence) or isinstance(history, str | bytes):
        raise ConfigurationError(f"{name} must be a list of Message, not {a_type(type(history))}.")
    unanswered: list[str] = []
    asked_at = 0
    for position, message in enumerate(history):
        if problem := _problem(message, unanswered):
            raise ConfigurationError(f"{name}[{position}] {problem}")
        if message.role == "tool":
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        else:
            unanswered, asked_at = [each.id for each in message.tool_calls], position
    if unanswered:
        raise ConfigurationError(
            f"{name}[{asked_at}] has a tool call with no result. Put a tool message for each of its calls "
            "right after it, or leave the call out. Calls in a History are never run."
        )
    return [_sendable(neutral(message)) for message in history]


def _sendable(message: Message) -> Message:
    text = well_formed(message.content)
    return message if text == message.content else replace(message, content=text)


def _problem(message: object, unanswered: Sequence[str]) -> str | None:
    if not isinstance(message, Message):
        return f"is {a_type(type(message))}, not a Message. Convert dictionaries with from_openai()."
    if message.role == "system":
        return "is a system message. Leave it out: the system prompt is the service's own."
    if message.role not in ("user", "assistant", "tool") or not isinstance(message.content, str):
        return 'must have the role "user", "assistant" or "tool", and text as its content.'
    if not _are(ToolCall, message.tool_calls) or not _are(Attachment, message.attachments):
        return (
            "must have ToolCall objects as its tool_calls, and Image or Document objects as its attachments. "
            "Convert dictionaries with from_openai()."
        )
    if message.tool_calls and message.role != "assistant":
        return "has tool calls, which only an assistant's message may have."
    if message.role == "tool" and message.tool_call_id not in unanswered:
        return "is a tool result with no call. Put it right after the message that has its call, once."
    return None


def _are(kind: type, values: object) -> bool:
    return isinstance(values, Sequence) and all(isinstance(each, kind) for each in values)
