"""Chat memories for tramai."""

from tramai.core.memory import ConversationId
from tramai_memory.in_process import MessageWindowChatMemory

__all__ = ["ConversationId", "MessageWindowChatMemory"]
