"""Chat memories, and stores for the sessions of flows."""

from tramai.core.protocols.memory import ConversationId
from tramai.storage.sessions import InMemorySessionStore
from tramai_memory.in_process import MessageWindowChatMemory
from tramai_memory.postgres import PostgresChatMemory, PostgresSessionStore
from tramai_memory.redis import RedisChatMemory
from tramai_memory.redis_sessions import RedisSessionStore
from tramai_memory.sqlite import SqliteChatMemory, SqliteSessionStore
from tramai_memory.summary import SummaryChatMemory

__all__ = [
    "ConversationId",
    "InMemorySessionStore",
    "MessageWindowChatMemory",
    "PostgresChatMemory",
    "PostgresSessionStore",
    "RedisChatMemory",
    "RedisSessionStore",
    "SqliteChatMemory",
    "SqliteSessionStore",
    "SummaryChatMemory",
]
