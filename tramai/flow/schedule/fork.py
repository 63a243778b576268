"""Runs the branches of one fork, no more than its limit at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from tramai.flow.schedule.waits import Waiting, Wakers


class Fork:
    """`walk` follows one branch from its start. One that waits gives up its turn, and is walked again."""

    def __init__(
        self,
        count: int,
        walk: Callable[[int], Awaitable[None]],
        wakers: Wakers,
        commit: Callable[[], Awaitable[None]],
    ) -> None:
        self._walk, self._wakers, self._commit = walk, wakers, commit
        self._pending = deque(range(count))
        self._waiting: dict[int, list[str]] = {}
        self._idle: list[asyncio.Future[None]] = []
        self._busy = 0
        self._has_failed = False

    async def run(self, limit: int) -> None:
        """Raises `Waiting` once no branch can go on, or one's failure once the others have stopped."""
        workers = [asyncio.create_task(self._work()) for _ in range(min(limit, len(self._pending)))]
        try:
            await asyncio.gather(*workers)
        except GeneratorExit:  # its loop was dropped, as a stopped Temporal worker's is, so nothing can wait
            raise
        except BaseException:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            raise
        if self._waiting:
            raise Waiting([id for index in sorted(self._waiting) for id in self._waiting[index]])

    async def _work(self) -> None:
        is_committed = True
        while not self._has_failed:
            if self._pending:
                await self._take(self._pending.popleft())
                is_committed = False
            elif not is_committed:  # else a branch's end is committed with the start of the next
                await self._commit()
                is_committed = True
            elif self._busy and self._waiting:
                self._idle.append(idle := asyncio.get_running_loop().create_future())
                await idle
            else:
                break
        self._rouse()

    async def _take(self, index: int) -> None:
        self._waiting.pop(index, None)
        self._busy += 1
        try:
            await self._walk(index)
        except Waiting as waiting:
            self._waiting[index] = waiting.ids
            self._wakers.when_over(waiting.ids, partial(self._wake, index))
        except BaseException:
            self._has_failed = True  # so that no other worker starts another branch
            raise
        finally:
            self._busy -= 1

    def _wake(self, index: int) -> None:
        # It stays in `_waiting` until it is taken: if the workers have left, the outer fork takes it.
        if index in self._waiting and index not in self._pending:
            self._pending.appendleft(index)
            self._rouse()

    def _rouse(self) -> None:
        idle, self._idle = self._idle, []
        for each in idle:
            if not each.done():
                each.set_result(None)
