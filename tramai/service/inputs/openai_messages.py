"""Messages to and from the shape of Chat Completions, which most front ends and stores use."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from tramai.core.attachments import Document, Image
from tramai.core.checks import a_type
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message, Role, ToolCall

_ROLES: Mapping[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def from_openai(messages: Iterable[Any], /) -> list[Message]:
    """Convert Chat Completions messages, as for a `History`.

    Example:
        history = from_openai([{"role": "user", "content": "Hello"}])

    Args:
        messages: Dictionaries, or the official SDK's message objects. Images, files and tool calls are kept.

    Returns:
        One `Message` for each, in order. A `History` takes no system message, so leave those out.

    Raises:
        ConfigurationError: A message has another shape, or a part such as audio. It names the position.
    """
    if not isinstance(messages, Iterable) or isinstance(messages, str | bytes | Mapping):
        raise ConfigurationError(f"from_openai takes a list of messages, not {a_type(type(messages))}.")
    converted = []
    for position, each in enumerate(messages):
        try:
            converted.append(_message(each.model_dump() if isinstance(each, BaseModel) else each))
        except (ValueError, ConfigurationError) as error:
            raise ConfigurationError(f"messages[{position}] cannot be converted. {error}") from None
    return converted


def to_openai(messages: Iterable[Message], /) -> list[dict[str, Any]]:
    """Convert messages, such as a report's, to Chat Completions messages that are plain JSON data.

    That format has no mark for a tool's error. Nor can a tool's result hold an attachment,
    so those follow the results in a user message.

    Example:
        saved += to_openai(answer.report.messages)

    Args:
        messages: The messages, in order.

    Returns:
        Dictionaries that `json.dumps` takes, and that `from_openai` reads back.

    Raises:
        ConfigurationError: An item is no `Message`, or has a `Document` that is only a URL.
    """
    if not isinstance(messages, Iterable):
        raise ConfigurationError(f"to_openai takes a list of Message, not {a_type(type(messages))}.")
    given = list(messages)
    for position, each in enumerate(given):
        if not isinstance(each, Message):
            raise ConfigurationError(f"messages[{position}] is {a_type(type(each))}, not a Message.")
    converted: list[dict[str, Any]] = []
    for are_results, run in groupby(given, lambda each: each.role == "tool"):
        group = list(run)
        converted += map(_dictionary, group)
        if are_results and (files := [file for each in group for file in each.attachments]):
            converted.append(_dictionary(Message("user", "", attachments=files)))
    return converted


def _message(given: object) -> Message:
    if not isinstance(given, Mapping) or not isinstance(role := given.get("role"), str) or role not in _ROLES:
        raise ValueError(f'It must be a dictionary whose "role" is one of {", ".join(_ROLES)}.')
    content, calls = given.get("content") or given.get("refusal") or "", given.get("tool_calls") or []
    if not isinstance(content, str | list | tuple) or not isinstance(calls, list | tuple):
        raise ValueError('Its "content" must be text or a list of parts, and its "tool_calls" a list.')
    if given.get("function_call"):
        raise ValueError('It has the deprecated "function_call". Use "tool_calls".')
    answers = given.get("tool_call_id") if role == "tool" else None
    if role == "tool" and not isinstance(answers, str):
        raise ValueError('A tool\'s result needs a "tool_call_id".')
    parts = [content] if isinstance(content, str) else [_part(each) for each in content]
    return Message(
        _ROLES[role],
        "\n".join(each for each in parts if isinstance(each, str)),
        attachments=tuple(each for each in parts if isinstance(each, Attachment)),
        tool_calls=tuple(map(_tool_call, calls)),
        tool_call_id=answers,
    )


def _part(part: object) -> str | Attachment:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return _inline(Image, url, None) if url.startswith("data:") else Image.from_url(url)
        case {"type": "file", "file": {"file_data": str(data), **rest}}:
            name = rest.get("filename")
            return _inline(Document, data, name if isinstance(name, str) else None)
    raise ValueError('Each part of its content must be a "text", an "image_url", or a "file" with its data.')


def _inline(kind: type[Image | Document], url: str, name: str | None) -> Attachment:
    header, _, data = url.rpartition(",")
    try:
        decoded = base64.b64decode(data, validate=True)
    except ValueError:
        raise ValueError(f"The data of its {kind.__name__} is not valid base64.") from None
    return kind.from_bytes(decoded, media_type=header.removeprefix("data:").split(";")[0] or None, name=name)


def _tool_call(call: object) -> ToolCall:
    match call:
        case {"id": str(id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return ToolCall(id, name, arguments)
    raise ValueError('Each tool call needs an "id", and a "function" with "name" and "arguments" as text.')


def _dictionary(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
    converted: dict[str, Any] = {"role": message.role, "content": _content(message)}
    if message.tool_calls:
        converted["content"] = converted["content"] or None
        converted["tool_calls"] = [
            {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": each.arguments}}
            for each in message.tool_calls
        ]
    return converted


def _content(message: Message) -> str | Sequence[dict[str, Any]]:
    if not message.attachments:
        return message.content
    parts: list[dict[str, Any]] = [{"type": "text", "text": message.content}] if message.content else []
    for each in message.attachments:
        url = each.url or f"data:{each.media_type};base64,{base64.b64encode(each.data or b'').decode()}"
        if not isinstance(each, Document):
            parts.append({"type": "image_url", "image_url": {"url": url}})
        elif each.url is None:
            name = {"filename": each.name} if each.name else {}
            parts.append({"type": "file", "file": {**name, "file_data": url}})
        else:
            raise ConfigurationError("Chat Completions has no document by URL. Use Document.from_bytes().")
    return parts
