"""Tells a call's observers what happens. Nothing that they do can fail the call."""

import asyncio
import inspect
from collections.abc import Awaitable, Iterable
from typing import Any

from tramai.core.plugins import CallContext, Observer
from tramai.core.results import CallReport
from tramai.core.threads import resolved
from tramai.engine.logs import log_failed_hook

_GRACE = 5.0  # seconds that a finished call waits for its async hooks

# The loop holds tasks weakly, and slow hooks go on after their call.
_BEHIND: set[asyncio.Task[None]] = set()


class Watch:
    __slots__ = ("_last", "observations")

    def __init__(self) -> None:
        self.observations: list[Any] = []
        self._last: asyncio.Task[None] | None = None

    async def start(self, observers: Iterable[Observer], context: CallContext) -> None:
        for observer in observers:
            try:
                observation = await resolved(observer.on_call_started(context))
            except Exception:
                log_failed_hook("on_call_started")
            else:
                if observation is not None:
                    self.observations.append(observation)

    def tell(self, hook: str, *arguments: Any) -> None:
        for observation in self.observations:
            try:
                method = getattr(observation, hook, None)
                if method is not None and inspect.isawaitable(result := method(*arguments)):
                    self._last = asyncio.create_task(_in_order(self._last, hook, result))
                    _BEHIND.add(self._last)
                    self._last.add_done_callback(_BEHIND.discard)
            except Exception:
                log_failed_hook(hook)

    async def complete(self, report: CallReport) -> None:
        self.tell("on_call_completed", report)
        self.observations = []
        if self._last is not None:
            await asyncio.wait([self._last], timeout=_GRACE)


async def _in_order(previous: asyncio.Task[None] | None, hook: str, result: Awaitable[Any]) -> None:
    if previous is not None:
        await asyncio.wait([previous])
    try:
        await result
    except Exception:
        log_failed_hook(hook)
