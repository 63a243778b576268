"""What goes to a model and what comes back, in no vendor's format."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from tramai.core.pickles import set_state
from tramai.core.usage import Usage

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "tool_calls", "length", "refusal"]
ReasoningEffort = Literal["none", "low", "medium", "high"]

# Values of `ModelResponse.finish_detail` that the engine acts on.
PAUSED = "pause_turn"
CONTEXT_FULL = "model_context_window_exceeded"


@dataclass(frozen=True, slots=True, kw_only=True)
class Attachment:
    """An `Image` or a `Document`: either `data` with its `media_type`, or a `url` that the vendor fetches."""

    data: bytes | None = field(default=None, repr=False)
    url: str | None = None
    media_type: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    """One message. A tool's result has the role "tool" and its call's `tool_call_id`.

    `provider_data` is opaque JSON, such as signed thinking. It goes back only to `route`, which wrote it.
    """

    role: Role
    content: str
    _: KW_ONLY
    attachments: Sequence[Attachment] = ()
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    provider_data: Any = None
    route: str | None = None


def neutral(message: Message) -> Message:
    """Without a vendor's own data, which is bound to the messages before it and so to its turn."""
    if message.provider_data is None and message.route is None:
        return message
    return replace(message, provider_data=None, route=None)


def split_turns(messages: Sequence[Message]) -> list[list[Message]]:
    """A conversation's turns. Each starts with a user's message, so no tool result loses its call."""
    turns: list[list[Message]] = []
    for message in messages:
        if not turns or (message.role == "user" and turns[-1][-1].role != "user"):
            turns.append([])
        turns[-1].append(message)
    return turns


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `name` is one that every vendor accepts."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class OutputSchema:
    """The JSON Schema of the answer.

    If `native`, it fits the provider's schema mode and is sent as it is. If not, the messages state it.
    """

    name: str
    schema: Mapping[str, Any]
    _: KW_ONLY
    native: bool = False


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request to one model. A setting that is `None` is not sent.

    A provider's `stream` yields `Reasoning` only if `show_reasoning` is set. `attempt` counts a call's
    requests from 1, and its response or error has the same number.
    """

    model: str
    messages: Sequence[Message]
    _: KW_ONLY
    temperature: float | None = None
    max_tokens: int | None = None
    tools: Sequence[ToolSpec] = ()
    output_schema: OutputSchema | None = None
    extra_body: Mapping[str, Any] | None = None
    reasoning: ReasoningEffort | None = None
    prompt_cache: bool = False
    show_reasoning: bool = False
    attempt: int | None = field(default=None, compare=False, repr=False)

    __setstate__ = set_state


@dataclass(frozen=True, slots=True)
class Citation:
    """A source that a vendor's own tool, such as web search, gave for a reply. Any part may be unknown."""

    url: str | None = None
    title: str | None = None
    text: str | None = None


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """One whole reply. `content` has no reasoning, and `usage` is `None` if the server gave none.

    `request_id` and `model` are the vendor's own names for this reply and for what wrote it.
    `finish_detail` is its reason for a refusal, or for a reply cut off by anything but the output limit.
    """

    content: str
    tool_calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    finish_reason: FinishReason = "stop"
    usage: Usage | None = None
    route: str | None = None
    provider_data: Any = None
    request_id: str | None = field(default=None, compare=False)
    model: str | None = field(default=None, compare=False)
    citations: Sequence[Citation] = ()
    attempt: int | None = field(default=None, compare=False, repr=False)
    finish_detail: str | None = field(default=None, compare=False)

    __setstate__ = set_state
