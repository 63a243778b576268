"""A call as the log stores it, and as it gives it back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from tramai.core.messages import Attachment, Message, ModelResponse, ToolCall
from tramai.core.results import CallReport
from tramai.core.usage import Usage
from tramai.quality.cases.data import as_json, described
from tramai.quality.log.observation import CallObservation, error_text
from tramai.service.options import TRIAL

_USAGE = frozenset(each.name for each in fields(Usage))


@dataclass(frozen=True, slots=True, kw_only=True)
class LoggedAttachment(Attachment):
    """What the log keeps of an attachment: its name, its type, and the hash of its bytes or its URL."""

    sha256: str


@dataclass(frozen=True, slots=True)
class LoggedAttempt:
    """One request of a logged call. `duration` is `None` if it was cancelled."""

    route: str
    time: float
    duration: float | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class LoggedCall:
    """One call in a `SqliteCallLog`.

    Attributes:
        call_id: That of its report.
        method: Such as "Desk.classify".
        time: When it started, in seconds since 1970.
        messages: Its last request and the reply, after the interceptors.
        error: The error's type and text, or `None`.
        report: Its report, without the error.
        attempts: Each request, with its route, time and error.
        arguments: As JSON data, if the log keeps arguments. So is `value`.
        expected: Its label, if `is_labelled`.
    """

    call_id: str
    method: str
    namespace: str | None
    conversation_id: str | None
    time: float
    usage: Usage
    cost: float | None
    error: str | None
    metadata: Mapping[str, Any]
    messages: list[Message] = field(repr=False)
    report: CallReport = field(repr=False)
    attempts: list[LoggedAttempt] = field(repr=False)
    arguments: Mapping[str, Any] | None = field(repr=False)
    value: Any = field(repr=False)
    is_labelled: bool = False
    expected: Any = field(default=None, repr=False)


class Entry(NamedTuple):
    """The columns of a call's row, and its details as JSON."""

    call_id: str
    time: float
    method: str
    namespace: str | None
    conversation_id: str | None
    route: str | None
    failed: int  # 0 or 1: `sqlite3` is slow to bind a `bool`
    is_trial: int
    tokens: int
    cost: float | None
    details: bytes


def written(call: CallObservation) -> Entry:
    context, report = call.context, call.report
    usage, messages = report.usage, [_message(each) for each in call.messages]
    if call.reply is not None:
        if call.reply.content or call.reply.tool_calls or report.error:  # an embedding's reply has no text
            messages.append(_reply(call.reply))
    elif not report.attempts:  # the answer was learned, or came from the cache or a checkpoint
        messages += [_message(each) for each in report.messages[-1:] if each.role == "assistant"]
    details: dict[str, Any] = {
        "messages": messages,
        "attempts": list(call.attempts.values()),
        "usage": {  # written out, which takes a fraction of the time that a dataclass does
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
        },
        "error": None if report.error is None else error_text(report.error),
        "metadata": context.metadata and _metadata(context.metadata),
        "report": {
            "attempts": report.attempts,
            "tool_calls": report.tool_calls,
            "finish_reason": report.finish_reason,
            "cached": report.cached,
            "duration": report.duration,
            "request_id": report.request_id,
            "model": report.model,
        },
    }
    if call.arguments is not None:
        details["arguments"] = call.arguments
    try:
        encoded = to_json(details, fallback=repr, inf_nan_mode="strings")
    except PydanticSerializationError:  # half of a Unicode character
        encoded = json.dumps(details, default=asdict).encode()
    if call.value is not None:
        encoded = b'%b,"value":%b}' % (encoded[:-1], call.value)
    return Entry(
        context.call_id,
        call.time,
        f"{context.service}.{context.method}",
        storable(context.namespace),
        storable(context.conversation_id),
        report.route,
        int(report.error is not None),
        int(TRIAL in context.metadata),
        usage.input_tokens + usage.output_tokens,
        report.cost,
        encoded,
    )


def storable(text: str | None) -> str | None:
    """SQLite refuses half of a Unicode character."""
    return text and text.encode(errors="backslashreplace").decode()


def _metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    data = {}
    for key, value in metadata.items():
        try:
            data[str(key)] = as_json(value)
        except (ValueError, RecursionError):  # such as a value that holds itself
            data[str(key)] = repr(value)
    return data


def _message(message: Message) -> dict[str, Any]:
    data: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        data["tool_calls"] = message.tool_calls
    if message.attachments:
        data["attachments"] = [described(each) for each in message.attachments]
    if message.tool_call_id is not None:
        data.update(tool_call_id=message.tool_call_id, is_error=message.is_error)
    return data


def _reply(reply: ModelResponse) -> dict[str, Any]:
    data = {"role": "assistant", "content": reply.content}
    return {**data, "tool_calls": reply.tool_calls} if reply.tool_calls else data


def read(entry: Entry, expected: str | None) -> LoggedCall:
    details = json.loads(entry.details)
    usage = Usage(**{name: count for name, count in details["usage"].items() if name in _USAGE})
    report = details["report"] | {"tool_calls": _tool_calls(details["report"]["tool_calls"])}
    return LoggedCall(
        call_id=entry.call_id,
        method=entry.method,
        namespace=entry.namespace,
        conversation_id=entry.conversation_id,
        time=entry.time,
        usage=usage,
        cost=entry.cost,
        error=details["error"],
        metadata=details["metadata"],
        messages=[_read_message(**each) for each in details["messages"]],
        report=CallReport(usage, entry.cost, route=entry.route, call_id=entry.call_id, **report),
        attempts=[LoggedAttempt(**each) for each in details["attempts"]],
        arguments=details.get("arguments"),
        value=details.get("value"),
        is_labelled=expected is not None,
        expected=None if expected is None else json.loads(expected),
    )


def _read_message(*, tool_calls: Sequence[Any] = (), attachments: Sequence[Any] = (), **rest: Any) -> Message:
    files = tuple(LoggedAttachment(**each) for each in attachments)
    return Message(**rest, tool_calls=_tool_calls(tool_calls), attachments=files)


def _tool_calls(data: Sequence[Mapping[str, str]]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(**each) for each in data)
