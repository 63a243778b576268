"""A turn to and from JSON data. A paused call's state and a flow's checkpoints both hold this."""

import base64
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tramai.core.attachments import Document, Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message
from tramai.engine.turn_state import Turn

# Raise it for a change that an earlier release would misread. A field that it may ignore needs none.
VERSION = 1

_REQUIRED = ("messages", "kept", "tool_results", "key", "rounds", "repairs", "usage")


def turn_data(turn: Turn) -> dict[str, Any]:
    """`turn` as JSON data. Each of `kept` is written as its position in `messages`."""
    positions = {id(message): position for position, message in enumerate(turn.messages)}
    data = {each.name: _plain(getattr(turn, each.name)) for each in fields(turn) if each.name != "kept"}
    data["kept"] = [positions[id(each)] if id(each) in positions else _plain(each) for each in turn.kept]
    return data


def read_turn(data: Mapping[str, Any]) -> Turn:
    """The turn that `turn_data` wrote. Raises a `ValueError`, which quotes none of it, if it is damaged."""
    if missing := [name for name in _REQUIRED if name not in data]:
        raise ValueError(f"it has no {missing[0]!r}")
    try:
        turn = _turns().validate_python(_with_attachments({**data, "kept": []}))
        turn.messages = list(map(_with_tuples, turn.messages))
        turn.open_reply = turn.open_reply and _with_tuples(turn.open_reply)
        if turn.round is not None:
            turn.round.results = list(map(_with_tuples, turn.round.results))
        turn.kept = [
            turn.messages[each] if isinstance(each, int) else read_message(each) for each in data["kept"]
        ]
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (LookupError, TypeError, AttributeError, ConfigurationError, RecursionError):
        raise ValueError("a message or an attachment is not as it was written") from None
    if not turn.messages:
        raise ValueError("it has no messages")
    return turn


def read_message(data: Mapping[str, Any]) -> Message:
    return _with_tuples(_turns().validate_python({"messages": [_with_attachments(data)]}).messages[0])


@cache
def _turns() -> TypeAdapter[Turn]:
    return TypeAdapter(Turn)


def _plain(value: Any) -> Any:
    """Not pydantic's JSON, which refuses half of a Unicode character, and cannot tell an Image's class."""
    if isinstance(value, Attachment):
        data = None if value.data is None else base64.b64encode(value.data).decode()
        kind = "image" if isinstance(value, Image) else "document"
        return {"kind": kind, "data": data, "url": value.url, "type": value.media_type, "name": value.name}
    if is_dataclass(value):
        given = ((each, getattr(value, each.name)) for each in fields(value))
        return {each.name: _plain(member) for each, member in given if member != each.default}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def _with_attachments(data: Any, name: str = "") -> Any:
    if name == "attachments":
        return tuple(map(_attachment, data))
    if isinstance(data, dict) and name not in ("provider_data", "approvals", "shown", "unsafe", "answers"):
        return {key: _with_attachments(each, key) for key, each in data.items()}
    return [_with_attachments(each, name) for each in data] if isinstance(data, list) else data


def _attachment(data: Mapping[str, Any]) -> Attachment:
    content = None if data["data"] is None else base64.b64decode(data["data"], validate=True)
    kind = {"image": Image, "document": Document}[data["kind"]]
    return kind(data=content, url=data["url"], media_type=data["type"], name=data["name"])


def _with_tuples(message: Message) -> Message:
    return replace(message, tool_calls=tuple(message.tool_calls))
