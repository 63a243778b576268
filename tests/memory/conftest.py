import functools
import uuid

import pytest

from tests.support.redis import own_redis_server, redis_cluster, redis_sentinel, redis_server  # noqa: F401
from tramai_memory import RedisChatMemory, SqliteChatMemory


@pytest.fixture(params=["sqlite", "redis"])
def open_stored(request, tmp_path):
    """Opens one store, as often as it is called."""
    if request.param == "sqlite":
        return functools.partial(SqliteChatMemory, str(tmp_path / "chat.db"))
    url = request.getfixturevalue("redis_server").url
    return functools.partial(RedisChatMemory, url, prefix=uuid.uuid4().hex)
