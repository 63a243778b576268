"""A turn as data. It holds no function and no connection, so it can be written down between any two steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tramai.core.messages import Attachment, Citation, Message
from tramai.core.protocols.provider import SchemaMode
from tramai.core.usage import NO_USAGE, Usage
from tramai.tools.running import Verdict

Asker = tuple[int, str | None]  # the count of repairs so far, and the route that asked for a tool


@dataclass(slots=True)
class ToolResult:
    """What a tool gave, after the interceptors. For its `askers` it would run again; others get this."""

    verdict: Verdict
    text: str
    askers: list[Asker]
    attachments: Sequence[Attachment] = ()
    is_json: bool = False  # else the tool returned `text` itself
    has_effect: bool = False


@dataclass(slots=True)
class OpenRound:
    """How far the tool calls of the open reply have come. Each is known by its id."""

    approvals: dict[str, bool | None] = field(default_factory=dict)  # `None` while a person is asked
    shown: dict[str, str] = field(default_factory=dict)  # the arguments that the person is asked about
    begun: list[str] = field(default_factory=list)  # each start of a tool with an effect
    unsafe: dict[str, str] = field(default_factory=dict)  # running tools that must not run twice, by name
    finished: list[str] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)  # of those that have finished
    answers: dict[str, str] = field(default_factory=dict)  # the valid results of final tools, as JSON


@dataclass(slots=True)
class Turn:
    """All that has happened from the user's prompt until now. Its text has passed the interceptors."""

    messages: list[Message]  # what the model sees
    kept: list[Message] = field(default_factory=list)  # for a memory: no system prompt, history or repairs
    open_reply: Message | None = None  # a reply that is not yet among `messages`
    mode: SchemaMode | None = None  # in which the last reply was asked for
    round: OpenRound | None = None
    answer: str | None = None  # the text that ended the turn
    answer_is_data: bool = False  # it is a final tool's result as JSON, and not a reply
    recalled: int = 0  # how many of `messages` come from the memory
    recalled_at: int = 0  # and where they start
    is_stored: bool = False
    tool_results: dict[str, ToolResult] = field(default_factory=dict)  # by tool and arguments
    key: str = ""  # names the turn in all its parts, from its first tool call on
    has_acted: bool = False  # it began a tool with an effect, or asked for approval
    rounds: int = 0
    repairs: int = 0
    escalated: bool = False
    usage: Usage = NO_USAGE
    quotable: Sequence[str] = ()  # the arguments' text, if the answer has a Quoted
    # As of when the turn was last written down, for the report of its next part:
    total_usage: Usage = NO_USAGE
    total_cost: float | None = 0.0
    citations: Sequence[Citation] = ()

    def add(self, *messages: Message) -> None:
        self.messages += messages
        self.kept += messages

    def end(self, message: Message, answer: str, *, is_data: bool = False) -> None:
        self.add(message)
        self.open_reply, self.answer, self.answer_is_data = None, answer, is_data
