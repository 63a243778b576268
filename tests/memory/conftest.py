import functools
import uuid

import pytest

from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.redis import own_redis_server, redis_cluster, redis_sentinel, redis_server  # noqa: F401
from tramai_memory import PostgresChatMemory, RedisChatMemory, SqliteChatMemory


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def open_stored(request, tmp_path):
    """Opens one store, as often as it is called."""
    if request.param == "sqlite":
        return functools.partial(SqliteChatMemory, str(tmp_path / "chat.db"))
    if request.param == "postgres":
        return functools.partial(PostgresChatMemory, request.getfixturevalue("postgres_url"))
    url = request.getfixturevalue("redis_server").url
    return functools.partial(RedisChatMemory, url, prefix=uuid.uuid4().hex)
