"""Tells a call's observers what happens. Nothing that they do can fail the call."""

import asyncio
import contextlib
import inspect
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from tramai.concurrency.threads import resolved
from tramai.core.plugins import CallContext, Observer
from tramai.core.results import CallReport
from tramai.engine.logs import log_failed_hook

_GRACE = 5.0  # seconds that a finished call waits for its async hooks

# The loop holds tasks weakly, and slow hooks go on after their call.
_BEHIND: set[asyncio.Future[Any]] = set()


class _Lane:
    """One observation's hooks, one at a time and in order, so a slow observer delays only itself."""

    __slots__ = ("_observation", "_waiting", "running")

    def __init__(self, observation: object) -> None:
        self._observation = observation
        self._waiting: deque[tuple[str, tuple[Any, ...]]] = deque()
        self.running: asyncio.Future[Any] | None = None

    def add(self, hook: str, arguments: tuple[Any, ...]) -> None:
        self._waiting.append((hook, arguments))
        self._advance()

    def _advance(self) -> None:
        while self._waiting and self.running is None:
            hook, arguments = self._waiting.popleft()
            try:
                method = getattr(self._observation, hook, None)
                if method is not None and inspect.isawaitable(result := method(*arguments)):
                    self.running = asyncio.ensure_future(result)
                    _BEHIND.add(self.running)
                    self.running.add_done_callback(partial(self._ended, hook))
            except Exception as error:
                log_failed_hook(hook, error)

    def _ended(self, hook: str, task: asyncio.Future[Any]) -> None:
        _BEHIND.discard(task)
        self.running = None
        if not task.cancelled() and (error := task.exception()) is not None:
            log_failed_hook(hook, error)
        self._advance()


class Observers:
    __slots__ = ("observations",)

    def __init__(self) -> None:
        self.observations: list[_Lane] = []

    async def start(self, observers: Iterable[Observer], context: CallContext) -> None:
        for observer in observers:
            try:
                observation = await resolved(observer.on_call_started(context))
            except Exception as error:
                log_failed_hook("on_call_started", error)
            else:
                if observation is not None:
                    self.observations.append(_Lane(observation))

    def tell(self, hook: str, *arguments: Any) -> None:
        for lane in self.observations:
            lane.add(hook, arguments)

    async def complete(self, report: CallReport) -> None:
        self.tell("on_call_completed", report)
        lanes, self.observations = self.observations, []
        if any(lane.running for lane in lanes):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GRACE):
                    while running := [lane.running for lane in lanes if lane.running]:
                        await asyncio.wait(running)
