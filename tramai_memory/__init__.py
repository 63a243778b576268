"""Chat memories for tramai."""

from tramai.core.memory import ConversationId
from tramai_memory.in_process import MessageWindowChatMemory
from tramai_memory.redis import RedisChatMemory
from tramai_memory.sqlite import SqliteChatMemory

__all__ = ["ConversationId", "MessageWindowChatMemory", "RedisChatMemory", "SqliteChatMemory"]
