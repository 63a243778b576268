"""What several processes share through Redis: a cache, allowances, and the state of routes."""

from tramai.redis.allowance import RedisAllowance
from tramai.redis.cache import RedisResponseCache
from tramai.redis.state import RedisSharedState

__all__ = ["RedisAllowance", "RedisResponseCache", "RedisSharedState"]
