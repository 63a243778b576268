"""Which turns of a conversation the model is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tramai.core.checks import check_number
from tramai.core.messages import Message
from tramai.core.tokens import BY_LENGTH, Estimator, message_tokens


@dataclass(frozen=True, slots=True)
class Window:
    max_messages: int
    max_tokens: int | None
    estimator: Estimator = BY_LENGTH

    def __post_init__(self) -> None:
        check_number("max_messages", self.max_messages, whole=True)
        check_number("max_tokens", self.max_tokens, whole=True, optional=True)

    def select(self, newest_first: Iterable[Sequence[Message]]) -> list[Sequence[Message]]:
        """The newest turns that fit, oldest first. Turns stay whole, and the newest is always kept."""
        kept: list[Sequence[Message]] = []
        messages = tokens = 0
        for turn in newest_first:
            messages += len(turn)
            tokens += 0 if self.max_tokens is None else message_tokens(turn, self.estimator)
            if kept and (messages > self.max_messages or tokens > (self.max_tokens or 0)):
                break
            kept.append(turn)
        return kept[::-1]


def flat(turns: Iterable[Sequence[Message]]) -> list[Message]:
    return [message for turn in turns for message in turn]
