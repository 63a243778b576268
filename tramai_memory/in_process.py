"""Chat memory that lasts as long as the process."""

from collections import deque
from collections.abc import Sequence

from cachetools import LRUCache

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.checks import check_number
from tramai.core.messages import Message
from tramai_memory.window import Window, flat

_MAX_TURNS = 1000  # so that a conversation that never ends cannot fill the process


class MessageWindowChatMemory:
    """Keeps the `max_conversations` that were used last, up to 1,000 turns of each, and loads a window."""

    _runs_inline = True

    def __init__(
        self, *, max_messages: int = 20, max_tokens: int | None = None, max_conversations: int = 1000
    ) -> None:
        check_number("max_conversations", max_conversations, whole=True)
        self._window = Window(max_messages, max_tokens)
        self._turns: LRUCache[str, deque[Sequence[Message]]] = LRUCache(max_conversations)

    def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window."""
        with STATE_LOCK:
            return flat(self._window.select(reversed(self._turns.get(id, ()))))

    def history(self, id: str) -> list[Message]:
        """All that is kept of the conversation, oldest first."""
        with STATE_LOCK:
            return flat(self._turns.get(id, ()))

    def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn."""
        if messages:
            with STATE_LOCK:
                turns = self._turns.setdefault(id, deque())
                turns.append(tuple(messages))
                if len(turns) > max(_MAX_TURNS, self._window.max_messages):
                    turns.popleft()

    def clear(self, id: str) -> None:
        """Forget the conversation."""
        with STATE_LOCK:
            self._turns.pop(id, None)
