"""Chat memories, and stores for the sessions of flows."""

from tramai.core.protocols.memory import ConversationId
from tramai.storage.sessions import InMemorySessionStore
from tramai_memory.in_process import MessageWindowChatMemory
from tramai_memory.redis import RedisChatMemory
from tramai_memory.redis_sessions import RedisSessionStore
from tramai_memory.sqlite import SqliteChatMemory
from tramai_memory.sqlite_sessions import SqliteSessionStore

__all__ = [
    "ConversationId",
    "InMemorySessionStore",
    "MessageWindowChatMemory",
    "RedisChatMemory",
    "RedisSessionStore",
    "SqliteChatMemory",
    "SqliteSessionStore",
]
