from tests.support.redis import own_redis_server, redis_cluster, redis_sentinel, redis_server  # noqa: F401
