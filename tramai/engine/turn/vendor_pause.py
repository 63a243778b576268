"""A reply that the vendor paused while it ran its own tools. Sent back as it is, it goes on.

Its parts so far are the assistant messages at the end of the turn, where otherwise none stands.
"""

from collections.abc import Sequence

from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.turn_state import Turn


def paused_at(messages: Sequence[Message]) -> int:
    """Where the parts of a paused reply begin: the end, if there are none."""
    start = len(messages)
    while start and messages[start - 1].role == "assistant":
        start -= 1
    return start


def for_route(messages: Sequence[Message], route: str | None) -> Sequence[Message]:
    """Only the route that paused can go on. Any other answers afresh."""
    if messages and messages[-1].role == "assistant" and messages[-1].route != route:
        return messages[: paused_at(messages)]
    return messages


def go_on(call: Call, turn: Turn, part: Message) -> None:
    turn.rounds += 1
    turn.messages.append(part)
    if call.events is not None:
        call.events.was_paused, call.events.why_again = True, "The vendor paused the reply."


def whole_text(call: Call, turn: Turn, last: Message) -> str:
    """Text is all its parts, as it would be with no pause. Any other answer is in the last part."""
    if call.binding.output.type is not str:
        return last.content
    return "".join([*(part.content for part in turn.messages[paused_at(turn.messages) :]), last.content])
