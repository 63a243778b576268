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
    """Chat memory inside this process, for tests and single workers. It is lost at a restart.

    It keeps the last 1,000 turns of each conversation, or `max_messages` turns if that is more.

    Example:
        engine = TramaiEngine(provider, memory=MessageWindowChatMemory(max_messages=40))

    Args:
        max_messages: How many of the newest messages the model is shown, in whole turns.
        max_tokens: A further limit on that window, by estimate.
        max_conversations: How many it keeps. Past that, the one that was used longest ago is forgotten.

    Raises:
        ConfigurationError: A limit is not a positive whole number.
    """

    _runs_inline = True

    def __init__(
        self, *, max_messages: int = 20, max_tokens: int | None = None, max_conversations: int = 1000
    ) -> None:
        check_number("max_conversations", max_conversations, whole=True)
        self._window = Window(max_messages, max_tokens)
        self._turns: LRUCache[str, deque[Sequence[Message]]] = LRUCache(max_conversations)

    def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
        """
        with STATE_LOCK:
            return flat(self._window.select(reversed(self._turns.get(id, ()))))

    def history(self, id: str) -> list[Message]:
        """All that is kept of the conversation, oldest first.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
        """
        with STATE_LOCK:
            return flat(self._turns.get(id, ()))

    def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
            messages: The prompt, any tool calls with their results, and the answer.
        """
        if messages:
            with STATE_LOCK:
                turns = self._turns.setdefault(id, deque())
                turns.append(tuple(messages))
                if len(turns) > max(_MAX_TURNS, self._window.max_messages):
                    turns.popleft()

    def clear(self, id: str) -> None:
        """Forget the conversation.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
        """
        with STATE_LOCK:
            self._turns.pop(id, None)
