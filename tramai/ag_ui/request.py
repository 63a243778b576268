"""Reads an AG-UI `RunAgentInput`."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from tramai.core.attachments import Document, Image
from tramai.core.errors import ConfigurationError, Reject
from tramai.core.extras import require
from tramai.core.messages import Message, ToolCall

if TYPE_CHECKING:
    from ag_ui.core import ResumeEntry, RunAgentInput

_NO_RESULT = "This call has no result: it was stopped, or was never approved."


@dataclass(frozen=True, slots=True)
class Request:
    """What a front end asks for: a reply to `text`, or, if there are `answers`, that a paused call goes on.

    Attributes:
        history: The messages before the newest, for a `History` parameter.
        text: The user's newest message.
        attachments: Its images and documents.
        answers: For `resume`: what the person said to each waiting tool call.
        pause_id: The id that `encode` gave to `on_pause` for the call that `answers` belong to.
        thread_id: The front end's name of the conversation.
        input: The protocol's own object, with `state`, `context` and `forwarded_props`.
    """

    history: list[Message]
    text: str
    attachments: list[Image | Document]
    answers: dict[str, bool | Reject]
    pause_id: str | None
    thread_id: str
    input: "RunAgentInput" = field(repr=False)


def read_request(body: "bytes | str | Mapping[str, Any] | RunAgentInput", /) -> Request:
    """Read the body of an AG-UI request. The client wrote all of it, so trust none of it.

    The client's system, developer, reasoning and activity messages are left out.

    Example:
        request = read_request(await http.body())
        stream = support.chat(request.history, request.text)

    Args:
        body: JSON text, the data in it, or a `RunAgentInput`.

    Returns:
        Its `history`, `text` and `answers`, with the `pause_id` that those belong to.

    Raises:
        ConfigurationError: It is no valid request, it has neither a user's message nor answers, or the
            `ag-ui` extra is not installed.
    """
    require("ag-ui", "tramai.ag_ui", "ag_ui")
    from ag_ui.core import RunAgentInput

    try:
        is_text = isinstance(body, bytes | str)
        run = RunAgentInput.model_validate_json(body) if is_text else RunAgentInput.model_validate(body)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise ConfigurationError(f"This is no AG-UI request: {place}: {first['msg']}.") from None
    messages = [
        _message(each, n) for n, each in enumerate(run.messages) if each.role in ("user", "assistant", "tool")
    ]
    newest = messages.pop() if messages and messages[-1].role == "user" else None
    pause_id, answers = _answers(run.resume or ())
    if newest is None and not answers:
        raise ConfigurationError(
            'The request must end in a user\'s message, or answer an interrupt in "resume".'
        )
    text, files = (newest.content, list(newest.attachments)) if newest else ("", [])
    return Request(_paired(messages), text, files, answers, pause_id, run.thread_id, run)  # type: ignore[arg-type]


def _message(given: Any, position: int) -> Message:
    content = given.content or ""
    try:
        parts = [content] if isinstance(content, str) else [_part(each) for each in content]
    except (ValueError, ConfigurationError) as error:
        raise ConfigurationError(f"messages[{position}] cannot be read. {error}") from None
    calls, failure = getattr(given, "tool_calls", None) or (), getattr(given, "error", None)
    return Message(
        given.role,
        "\n".join(each for each in parts if isinstance(each, str)) or failure or "",
        attachments=tuple(each for each in parts if not isinstance(each, str)),
        tool_calls=tuple(ToolCall(each.id, each.function.name, each.function.arguments) for each in calls),
        tool_call_id=getattr(given, "tool_call_id", None),
        is_error=bool(failure),
    )


def _part(part: Any) -> str | Image | Document:
    if part.type == "text":
        return str(part.text)
    if part.type not in ("image", "document") or part.source.type == "file":
        raise ValueError("Send text, or an image or a document as data or a URL.")
    kind, source = Image if part.type == "image" else Document, part.source
    if source.type == "url":
        return kind.from_url(source.value)
    return kind.from_bytes(base64.b64decode(source.value, validate=True), media_type=source.mime_type)


def _paired(messages: list[Message]) -> list[Message]:
    """Put each result right after its call. A front end also keeps calls that were stopped, with none."""
    paired: list[Message] = []
    places: dict[str | None, int] = {}
    for message in messages:
        if message.role == "tool" and message.tool_call_id in places:
            paired[places.pop(message.tool_call_id)] = message
        elif message.role != "assistant" or message.content or message.tool_calls:
            paired.append(message)
            for call in message.tool_calls:
                places[call.id] = len(paired)
                paired.append(Message("tool", _NO_RESULT, tool_call_id=call.id, is_error=True))
    return paired


def interrupt_id(pause_id: str, call: ToolCall) -> str:
    """A call's id alone could come again in a later pause, which an old answer would then approve."""
    return f"{pause_id}:{call.id}"


def _answers(entries: Sequence["ResumeEntry"]) -> tuple[str | None, dict[str, bool | Reject]]:
    ids = [each.interrupt_id.partition(":") for each in entries]
    pauses, calls = {pause for pause, _, _ in ids}, [call for _, _, call in ids]
    if len(pauses) > 1 or not all(calls) or len(set(calls)) < len(calls):
        raise ConfigurationError('"resume" must answer the interrupts of one run, each once and by its id.')
    return next(iter(pauses), None), dict(zip(calls, map(_answer, entries), strict=True))


def _answer(entry: "ResumeEntry") -> bool | Reject:
    match False if entry.status == "cancelled" else entry.payload:
        case bool(approved):
            return approved
        case {"approved": False, "reason": str(reason)} if reason.strip():
            return Reject(reason)
        # Anything more beside a yes, such as edited arguments, would be a condition that nobody meets.
        case {"approved": bool(approved), **rest} if not approved or rest.keys() <= {"reason"}:
            return approved
    raise ConfigurationError(
        'An answer needs the payload {"approved": true}, or {"approved": false} with an optional "reason".'
    )
