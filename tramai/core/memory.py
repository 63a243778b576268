"""What the engine asks of a chat memory."""

from collections.abc import Awaitable, Sequence
from typing import Annotated, Protocol, TypeAlias

from tramai.core.messages import Message

CONVERSATION_MARK = "tramai.ConversationId"

ConversationId: TypeAlias = Annotated[str, CONVERSATION_MARK]
"""Marks the parameter that names a conversation. It turns memory on, and is never sent to the model."""


class ChatMemory(Protocol):
    """Stores conversations. Each method may be plain or async, and `append` gets one whole turn."""

    def load(self, id: str, /) -> Sequence[Message] | Awaitable[Sequence[Message]]: ...

    def append(self, id: str, messages: Sequence[Message], /) -> Awaitable[None] | None: ...

    def clear(self, id: str, /) -> Awaitable[None] | None: ...


def scoped(namespace: str | None, name: str) -> str:
    """One key for a name in a namespace. No two pairs share a key, and stored data depends on this form."""
    parts = (name,) if namespace is None else (namespace, name)
    return ":".join(part.replace("%", "%25").replace(":", "%3A") for part in parts)
