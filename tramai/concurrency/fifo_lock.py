"""A first-come, first-served lock that works across event loops."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tramai.concurrency.forks import STATE_LOCK, PerProcess
from tramai.concurrency.threads import wake


class FifoLock:
    def __init__(self) -> None:
        # The parent's waiters never leave in a forked child.
        self._waiting: PerProcess[OrderedDict[asyncio.Future[None], None]] = PerProcess(OrderedDict)

    @property
    def empty(self) -> bool:
        return not self._waiting.get()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until all who came earlier have left."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        waiting = self._waiting.get()
        with STATE_LOCK:
            first = not waiting
            waiting[ticket] = None
        try:
            if not first:
                await ticket
            yield
        finally:
            with STATE_LOCK:
                was_first = next(iter(waiting), None) is ticket
                waiting.pop(ticket, None)
                if was_first and waiting:
                    wake(next(iter(waiting)))
