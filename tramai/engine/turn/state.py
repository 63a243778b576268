"""A turn as data. It holds no function and no connection, so it can be written down between any two steps."""

from dataclasses import dataclass, field

from tramai.core.messages import Message
from tramai.core.usage import NO_USAGE, Usage
from tramai.tools.running import Verdict

Asker = tuple[int, str | None]  # the count of repairs so far, and the route that asked for a tool


@dataclass(slots=True)
class ToolResult:
    """What a tool gave. For its `askers` the tool would run again; any other is given this."""

    verdict: Verdict
    text: str
    askers: list[Asker]


@dataclass(slots=True)
class Turn:
    """All that has happened from the user's prompt until now."""

    messages: list[Message]  # what the model sees
    kept: list[Message] = field(default_factory=list)  # for a memory: no system prompt, history or repairs
    open_reply: Message | None = None  # a reply whose tool calls have not been answered
    tool_results: dict[str, ToolResult] = field(default_factory=dict)  # by tool and arguments
    rounds: int = 0
    repairs: int = 0
    escalated: bool = False
    usage: Usage = NO_USAGE
    quotable: list[str] = field(default_factory=list)  # the arguments' text, if the answer has a Quoted

    def add(self, *messages: Message) -> None:
        self.messages += messages
        self.kept += messages
