import contextlib
import uuid

import pytest

from tramai_memory import MessageWindowChatMemory, PostgresChatMemory, RedisChatMemory, SqliteChatMemory
from tramai_memory.testing import ChatMemoryContract


class TestInProcess(ChatMemoryContract):
    @pytest.fixture
    def memory(self):
        return MessageWindowChatMemory()


class TestSqlite(ChatMemoryContract):
    max_messages = 8

    @pytest.fixture
    def memory(self, tmp_path):
        with contextlib.closing(SqliteChatMemory(tmp_path / "chat.db", max_messages=8)) as memory:
            yield memory


class TestPostgres(ChatMemoryContract):
    @pytest.fixture
    def memory(self, postgres_url):
        with PostgresChatMemory(postgres_url) as memory:
            yield memory


class TestRedisUrl(ChatMemoryContract):
    @pytest.fixture
    def memory(self, redis_server):
        return RedisChatMemory(redis_server.url, prefix=uuid.uuid4().hex)


@pytest.fixture(params=["redis_server", "redis_sentinel", "redis_cluster"])
def servers(request):
    return request.getfixturevalue(request.param)


class TestPlainRedisClient(ChatMemoryContract):
    @pytest.fixture
    def memory(self, servers):
        with servers.client(decode_responses=True) as client:
            yield RedisChatMemory(client, prefix=uuid.uuid4().hex, ttl=600)


class TestAsyncRedisClient(ChatMemoryContract):
    @pytest.fixture
    def memory(self, servers):
        @contextlib.asynccontextmanager
        async def opened():
            async with contextlib.aclosing(servers.async_client(protocol=2)) as client:
                yield RedisChatMemory(client, prefix=uuid.uuid4().hex)

        return opened()


class FoldsCase(MessageWindowChatMemory):
    def append(self, id, messages):
        super().append(id.lower(), messages)


class SplitsTurns(MessageWindowChatMemory):
    def append(self, id, messages):
        for message in messages:
            super().append(id, [message])


class NeverClears(MessageWindowChatMemory):
    def clear(self, id):
        pass


@pytest.mark.parametrize(
    ("store", "test"),
    [
        (FoldsCase, ChatMemoryContract.test_no_id_reaches_another_conversation),
        (SplitsTurns, ChatMemoryContract.test_the_window_drops_whole_turns_and_keeps_the_newest),
        (NeverClears, ChatMemoryContract.test_a_cleared_conversation_starts_anew),
    ],
)
def test_the_contract_fails_a_faulty_store(store, test):
    with pytest.raises(AssertionError, match="expected"):
        test(ChatMemoryContract(), store())
