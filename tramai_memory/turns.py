"""A turn as it is stored: one JSON object that starts with its version, in no vendor's format."""

import base64
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from tramai.core.attachments import Document, Image
from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.messages import Attachment, Message, Role, ToolCall

VERSION = 1


class _Call(TypedDict):
    id: str
    name: str
    arguments: str


class _Attachment(TypedDict):
    kind: Literal["image", "document"]
    data: NotRequired[str]
    url: NotRequired[str]
    media_type: NotRequired[str]
    name: NotRequired[str]


class _Message(TypedDict):
    role: Role
    content: str
    attachments: NotRequired[list[_Attachment]]
    tool_calls: NotRequired[list[_Call]]
    tool_call_id: NotRequired[str]
    is_error: NotRequired[bool]


@with_config(ConfigDict(strict=True, extra="forbid"))
class _Turn(TypedDict):
    version: int
    messages: Annotated[list[_Message], Field(min_length=1)]


@functools.cache
def _turn() -> TypeAdapter[_Turn]:
    return TypeAdapter(_Turn)


def encode(messages: Sequence[Message]) -> str:
    turn = {"version": VERSION, "messages": [_message_fields(message) for message in messages]}
    try:
        _turn().validate_python(turn)  # else one bad message would make its conversation unreadable
    except ValidationError as error:
        raise ConfigurationError(f"This turn cannot be stored: {_summary(error)}.") from None
    return json.dumps(turn, separators=(",", ":"))  # pydantic's JSON refuses lone surrogates


def decode(stored: bytes, place: str) -> list[Message]:
    """The messages of a turn. `place` says where it is kept, for the error."""
    try:
        turn = json.loads(stored)
        _check_version(turn, place)
        if _turn().validate_python(turn)["version"] != VERSION:
            raise ValueError("its version is unknown")
        return [_message(fields) for fields in turn["messages"]]
    except (ValueError, RecursionError, ConfigurationError) as error:
        raise damaged(place, _summary(error) if isinstance(error, ValidationError) else error) from None


def refuse_newer(stored: bytes, place: str) -> None:
    """A damaged turn may be deleted. A newer release may keep more than this one knows to delete."""
    try:
        turn = json.loads(stored)
    except (ValueError, RecursionError):
        return
    _check_version(turn, place)


def damaged(place: str, cause: object) -> StoreError:
    return StoreError(
        f"A turn in {place} is damaged ({cause}). Restore it from a backup, or clear the conversation."
    )


def _check_version(turn: object, place: str) -> None:
    match turn:
        case {"version": int(version)} if version > VERSION:
            raise StoreError(
                f"A turn in {place} has the newer version {version}, and this release reads version "
                f"{VERSION}. Upgrade tramai."
            )


def _summary(error: ValidationError) -> str:
    """Quotes no values: they are a user's conversation, and errors get logged."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'turn'}: {first['msg']}"


def _message_fields(message: Message) -> Mapping[str, object]:
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return _present(
        role=message.role,
        content=message.content,
        attachments=[_attachment_fields(each) for each in message.attachments] or None,
        tool_calls=calls or None,
        tool_call_id=message.tool_call_id,
        is_error=message.is_error or None,
    )


def _attachment_fields(attachment: Attachment) -> Mapping[str, object]:
    return _present(
        kind="image" if isinstance(attachment, Image) else "document",
        data=None if attachment.data is None else base64.b64encode(attachment.data).decode(),
        url=attachment.url,
        media_type=attachment.media_type,
        name=attachment.name,
    )


def _present(**fields: object) -> Mapping[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _message(fields: _Message) -> Message:
    return Message(
        fields["role"],
        fields["content"],
        attachments=tuple(map(_attachment, fields.get("attachments", ()))),
        tool_calls=tuple(ToolCall(**call) for call in fields.get("tool_calls", ())),
        tool_call_id=fields.get("tool_call_id"),
        is_error=fields.get("is_error", False),
    )


def _attachment(fields: _Attachment) -> Attachment:
    return (Image if fields["kind"] == "image" else Document)(
        data=base64.b64decode(fields["data"], validate=True) if "data" in fields else None,
        url=fields.get("url"),
        media_type=fields.get("media_type"),
        name=fields.get("name"),
    )
