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
    """A model's request to run a tool.

    Attributes:
        id: Ties the tool's result to this call.
        name: The tool's.
        arguments: A JSON object, as text.
    """

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    """One message to or from a model, in no vendor's format.

    Attributes:
        role: "system", "user", "assistant", or "tool" for a tool's result.
        content: Its text.
        attachments: The `Image`s and `Document`s that go with it.
        tool_calls: What an assistant's message asks to run.
        tool_call_id: The call that a tool's result answers.
        is_error: Whether that tool failed.
        provider_data: Opaque JSON, such as signed thinking. It goes back only to `route`.
        route: The "provider:model" that wrote it.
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
    """A tool as the model sees it.

    Attributes:
        name: In a form that every vendor accepts.
        description: What the tool is for.
        parameters: The JSON Schema of its arguments.
    """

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
    """One request to one model, as a provider gets it. A setting that is `None` is not sent.

    Attributes:
        model: The name after the provider's prefix.
        messages: The system prompt, if there is one, and then the conversation.
        temperature: How freely the model samples.
        max_tokens: The output limit, which a budget may have lowered.
        tools: What the model may call.
        output_schema: The answer's JSON Schema. Unless it is `native`, the messages state it already.
        extra_body: The user's own fields for this provider.
        reasoning: "none", "low", "medium" or "high".
        prompt_cache: Whether to mark the stable prefix for the vendor's cache.
        show_reasoning: Whether `stream` may yield `Reasoning`.
        attempt: Counts a call's requests from 1. The response or the error has the same number.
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
    """One whole reply, as a provider gives it.

    Attributes:
        content: Its text, without reasoning.
        tool_calls: What the model asks to run.
        finish_reason: "stop", "tool_calls", "length" or "refusal".
        finish_detail: The vendor's reason for a refusal, or for a cut by anything but the output limit.
        usage: `None` if the server gave no counts, and the engine then estimates them.
        route: The "provider:model" that wrote it, which the engine fills in.
        provider_data: Opaque JSON that comes back to the same route within the turn.
        request_id: The vendor's id of this reply.
        model: The vendor's name of the model that wrote it.
        citations: The sources that the vendor's own tools gave.
        attempt: The number of its request within the call.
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
