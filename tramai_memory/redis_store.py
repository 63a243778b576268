"""What the stores in Redis share: one key for each id, an expiry, and writes that apply once."""

import math
import secrets
from typing import Any

from tramai.core.checks import check_number
from tramai.storage.redis import LONGEST, Argument, RedisStore


def once(write: str) -> str:
    """A script that changes KEYS[1] by `write`, which may refuse by returning before it changes anything.

    A client sends a write again when it loses the reply, so each write leaves a receipt for an hour.
    A clear leaves receipts alone, or a late copy of a write would bring deleted text back.
    """
    return f"""
if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
local function expire(ttl)
    if ttl == '' then redis.call('PERSIST', KEYS[1]) else redis.call('PEXPIRE', KEYS[1], ttl) end
end
{write}
redis.call('SET', KEYS[2], '', 'EX', 3600)
return 0
"""


class ExpiringStore(RedisStore):
    # Keys end in `KIND:CONTENTS` or `KIND:receipt:...`.
    _kind: str
    _contents: str

    def __init__(self, url_or_client: object, *, prefix: str = "tramai", ttl: float | None = None) -> None:
        check_number("ttl", ttl, optional=True)
        self._expiry: Argument = "" if ttl is None else math.ceil(min(ttl, LONGEST) * 1000)
        super().__init__(url_or_client, prefix=prefix)

    async def _apply(self, script: str, id: str, *arguments: Argument) -> Any:
        receipt = self._keys(id, f"{self._kind}:receipt:{secrets.token_hex(16)}")
        return await self._server.script(script, [self._key(id), receipt], arguments)

    def _key(self, id: str) -> str:
        return self._keys(id, f"{self._kind}:{self._contents}")


def place(key: str) -> str:
    return f"the Redis key {key}"
