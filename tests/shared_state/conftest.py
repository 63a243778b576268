import uuid

import pytest

from tests.support.redis import own_redis_server, redis_cluster, redis_sentinel, redis_server  # noqa: F401


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def url(request):
    return request.getfixturevalue("redis_server").url


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("tramai.redis.scripts.LEASE", 0.5)
