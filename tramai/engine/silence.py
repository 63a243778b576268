"""The `timeout` of one attempt."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Silence:
    """Raises `TimeoutError` after `seconds` with no `restart`. One timer serves all pieces of a stream."""

    __slots__ = ("_alarm", "_loop", "_seconds", "_since", "expired")

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self.expired = False

    def restart(self) -> None:
        self._since = self._loop.time()

    def pause(self) -> None:
        self._since = None

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async with asyncio.timeout(None) as timer:
            self.restart()
            self._look(timer)
            try:
                yield
            finally:
                if self._alarm is not None:
                    self._alarm.cancel()

    def _look(self, timer: asyncio.Timeout) -> None:
        if self._seconds is None:
            return
        now = self._loop.time()
        due = (now if self._since is None else self._since) + self._seconds
        if due > now:
            self._alarm = self._loop.call_at(due, self._look, timer)
        else:
            self.expired = True
            timer.reschedule(now)
