"""The `timeout` of one attempt."""

import asyncio
from typing import Any


class IdleTimeout:
    """Raises `TimeoutError` after `seconds` with no `restart`. One timer serves all pieces of a stream."""

    __slots__ = ("_alarm", "_loop", "_seconds", "_since", "_timer", "expired")

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._timer = asyncio.timeout(None)
        self.expired = False

    def restart(self) -> None:
        self._since = self._loop.time()

    def pause(self) -> None:
        self._since = None

    async def __aenter__(self) -> None:
        await self._timer.__aenter__()
        self.restart()
        self._look()

    async def __aexit__(self, *error: Any) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        await self._timer.__aexit__(*error)

    def _look(self) -> None:
        if self._seconds is None:
            return
        now = self._loop.time()
        due = (now if self._since is None else self._since) + self._seconds
        if due > now:
            self._alarm = self._loop.call_at(due, self._look)
        else:
            self.expired = True
            self._timer.reschedule(now)
