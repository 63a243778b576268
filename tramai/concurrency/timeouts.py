"""A timeout that can start anew, for a call's deadline and for the silence between a stream's pieces."""

import asyncio
from typing import Any, Self


class Timeout:
    """A `with` block that raises `TimeoutError` after `seconds` with no `restart`. `None` is no limit.

    It cancels its task, as `asyncio.timeout` does. But a restart only notes the time, so that one timer
    serves all the pieces of a stream.
    """

    __slots__ = ("_cancelling", "_loop", "_seconds", "_since", "_task", "_timer", "expired")

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.expired = False

    def restart(self) -> None:
        self._since = self._loop.time()

    def pause(self) -> None:
        """Time does not count until the next `restart`."""
        self._since = None

    def __enter__(self) -> Self:
        if self._seconds is not None:
            task = asyncio.current_task(self._loop)
            assert task is not None
            self._task, self._cancelling = task, task.cancelling()
            since = self._since = self._loop.time()
            self._timer = self._loop.call_at(since + self._seconds, self._check, since, self._seconds)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: Any) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        # If the task was also cancelled from outside, that cancellation goes on.
        if self.expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def _check(self, timed_since: float | None, seconds: float) -> None:
        since = self._since
        if since is not None and since == timed_since:
            self.expired = True
            self._task.cancel()
        else:
            due = (self._loop.time() if since is None else since) + seconds
            self._timer = self._loop.call_at(due, self._check, since, seconds)
