"""What the engine asks of a chat memory."""

import math
from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, Protocol, TypeAlias, get_args

from tramai.core.messages import Message

_MARK = "tramai.ConversationId"

# The seconds that a memory which summarises may take, set by the call that it loads for.
TIME_TO_LOAD = ContextVar("tramai_time_to_load", default=math.inf)

ConversationId: TypeAlias = Annotated[str, _MARK]
"""Marks the parameter that names a conversation. It turns memory on, and is never sent to the model."""


def is_conversation_id(annotation: Any) -> bool:
    """True for `ConversationId`, also in a union with `None`."""
    members = get_args(annotation)
    candidates = (annotation, *members) if type(None) in members else (annotation,)
    return any(mark is _MARK for each in candidates for mark in getattr(each, "__metadata__", ()))


class ChatMemory(Protocol):
    """Stores conversations. Each method may be plain or async, and `append` gets one whole turn.

    If it keeps more than `load` gives, it may also have `history(id)`, which gives all.
    """

    def load(self, id: str, /) -> Sequence[Message] | Awaitable[Sequence[Message]]:
        """The newest whole turns of the conversation `id`, oldest first, as the model is to see them."""
        ...

    def append(self, id: str, messages: Sequence[Message], /) -> Awaitable[None] | None:
        """Store `messages`, which are one turn, wholly or not at all."""
        ...

    def clear(self, id: str, /) -> Awaitable[None] | None:
        """Delete the conversation `id`."""
        ...


def scoped(namespace: str | None, name: str) -> str:
    """One key for a name in a namespace. No two pairs share a key, and stored data depends on this form."""
    parts = (name,) if namespace is None else (namespace, name)
    return ":".join(part.replace("%", "%25").replace(":", "%3A") for part in parts)
