"""Chat memory that lasts as long as the process."""

from collections.abc import Sequence

from cachetools import LRUCache

from tramai.core.checks import check_number
from tramai.core.messages import Message
from tramai.core.threads import STATE_LOCK
from tramai_memory.window import Window


class MessageWindowChatMemory:
    """Keeps only the window, of the `max_conversations` that were used last."""

    runs_inline = True

    def __init__(
        self, *, max_messages: int = 20, max_tokens: int | None = None, max_conversations: int = 1000
    ) -> None:
        check_number("max_conversations", max_conversations, whole=True)
        self._window = Window(max_messages, max_tokens)
        self._turns: LRUCache[str, list[Sequence[Message]]] = LRUCache(max_conversations)

    def load(self, id: str) -> list[Message]:
        with STATE_LOCK:
            return [message for turn in self._turns.get(id, ()) for message in turn]

    def append(self, id: str, messages: Sequence[Message]) -> None:
        if messages:
            with STATE_LOCK:
                self._turns[id] = self._window.select([tuple(messages), *reversed(self._turns.get(id, []))])

    def clear(self, id: str) -> None:
        with STATE_LOCK:
            self._turns.pop(id, None)
