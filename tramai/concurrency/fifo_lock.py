"""A first-come, first-served lock that works across event loops."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tramai.concurrency.threads import STATE_LOCK, wake


class FifoLock:
    def __init__(self) -> None:
        self._waiting: OrderedDict[asyncio.Future[None], None] = OrderedDict()
        self._pid = os.getpid()

    @property
    def empty(self) -> bool:
        return not self._waiting

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until all who came earlier have left."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with STATE_LOCK:
            if self._pid != os.getpid():  # the parent's waiters never leave in a forked child
                self._pid, self._waiting = os.getpid(), OrderedDict()
            first = not self._waiting
            self._waiting[ticket] = None
        try:
            if not first:
                await ticket
            yield
        finally:
            with STATE_LOCK:
                was_first = next(iter(self._waiting), None) is ticket
                self._waiting.pop(ticket, None)
                if was_first and self._waiting:
                    wake(next(iter(self._waiting)))
