"""Tells a call's observers what happens. Nothing that they do can fail the call, or hold it for long."""

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from typing import Any

from tramai.concurrency.tasks import BackgroundTasks
from tramai.concurrency.threads import resolved
from tramai.core.plugins import CallContext, Observation, Observer
from tramai.core.results import CallReport
from tramai.engine.hooks.insiders import Insider
from tramai.engine.hooks.log_lines import log_failed_hook

PATIENCE = 5.0  # seconds that a call waits for its async hooks in all, and that closing the engine does
_PAST_DEADLINE = 1.0
_STARTED = "on_call_started"


class _Lane:
    """One observation's hooks, one at a time and in order, so a slow observer delays only itself."""

    __slots__ = ("_background", "_is_cancelled", "_observation", "_waiting", "running")
    insider = None

    def __init__(self, observation: object, background: BackgroundTasks) -> None:
        self._observation, self._background = observation, background
        self._waiting: deque[tuple[str, tuple[Any, ...]]] = deque()
        self._is_cancelled = False
        self.running: asyncio.Future[Any] | None = None

    def add(self, hook: str, arguments: tuple[Any, ...]) -> None:
        self._waiting.append((hook, arguments))
        self._advance()

    def follow(self, hook: str, task: asyncio.Future[Any]) -> None:
        """Later hooks wait for `task`."""
        self.running = task
        task.add_done_callback(partial(self._ended, hook))
        self._background.add(task)

    def _advance(self) -> None:
        while self._waiting and self.running is None:
            hook, arguments = self._waiting.popleft()
            try:
                method = getattr(self._observation, hook, None)
                if (
                    method is None
                    or (result := method(*arguments)) is None
                    or not inspect.isawaitable(result)
                ):
                    continue
                if self._is_cancelled and inspect.iscoroutine(result):
                    result.close()
                else:
                    self.follow(hook, asyncio.ensure_future(result))
            except Exception as error:
                log_failed_hook(hook, error)

    def _ended(self, hook: str, task: asyncio.Future[Any]) -> None:
        self.running = None
        # The engine or the loop is closing, and a new task would be left behind.
        self._is_cancelled |= isinstance(task, asyncio.Task) and task.cancelled() and task.cancelling() > 0
        if task.cancelled():
            pass
        elif (error := task.exception()) is not None:
            log_failed_hook(hook, error)
        elif hook == _STARTED:
            self._observation = task.result()
        self._advance()


class _InsiderLane:
    """An `Insider`'s hooks are plain, so none has to wait, and `Observers` calls them itself."""

    __slots__ = ("insider",)
    running = None

    def __init__(self, insider: Insider) -> None:
        self.insider = insider


class Observers:
    """Those of one call. `lanes` is empty if nobody listens, so that costly arguments can be spared."""

    __slots__ = ("_patience", "lanes")

    def __init__(self, lanes: Sequence[_Lane | _InsiderLane] = ()) -> None:
        self.lanes = lanes
        self._patience = PATIENCE

    async def start(
        self,
        observers: Iterable[Observer],
        context: CallContext,
        background: BackgroundTasks,
        time_left: float,
    ) -> None:
        """A slow start goes on in `background`, and leaves the call half of its `time_left` at least."""
        seconds = min(self._patience, time_left / 2)
        lanes: list[_Lane | _InsiderLane] = []
        self.lanes = lanes
        for observer in observers:
            try:
                observation = observer.on_call_started(context)
            except Exception as error:
                log_failed_hook(_STARTED, error)
                continue
            if isinstance(observation, Insider):
                lanes.append(_InsiderLane(observation))
            elif not isinstance(observation, Observation) and inspect.isawaitable(observation):
                lanes.append(lane := _Lane(None, background))
                waited = await _start_slowly(lane, observation, seconds)
                seconds, self._patience = seconds - waited, self._patience - waited
            elif observation is not None:
                lanes.append(_Lane(observation, background))

    def tell(self, hook: str, *arguments: Any) -> None:
        for lane in self.lanes:
            if lane.insider is None:
                lane.add(hook, arguments)
                continue
            try:
                getattr(lane.insider, hook, _ignore)(*arguments)
            except Exception as error:
                log_failed_hook(hook, error)

    def confide(self, hook: str, *arguments: Any) -> None:
        """Tell only the `Insider`s."""
        for lane in self.lanes:
            if lane.insider is not None:
                try:
                    getattr(lane.insider, hook)(*arguments)
                except Exception as error:
                    log_failed_hook(hook, error)

    @property
    def has_outsiders(self) -> bool:
        """Whether a user's observer listens, for which copies must be made that hide a vendor's own data."""
        return _Lane in map(type, self.lanes)

    def event(self, name: str, /, **attributes: Any) -> None:
        self.tell("on_engine_event", f"tramai.{name}", attributes)

    async def complete(self, report: CallReport, time_left: float) -> None:
        """Tell the report, and wait a little for async hooks. Slower ones go on in the background."""
        self.tell("on_call_completed", report)
        lanes, self.lanes = self.lanes, ()
        if _Lane not in map(type, lanes) or not any(lane.running for lane in lanes):
            return
        loop = asyncio.get_running_loop()
        until = loop.time() + min(self._patience, time_left + _PAST_DEADLINE)
        while (running := [lane.running for lane in lanes if lane.running]) and loop.time() < until:
            await asyncio.wait(running, timeout=until - loop.time())


def _ignore(*_: object) -> None:
    pass


async def _start_slowly(lane: _Lane, starting: Awaitable[object], seconds: float) -> float:
    """Gives the seconds that it waited."""
    now, variables = asyncio.get_running_loop().time, contextvars.copy_context()
    began = now()
    task = asyncio.create_task(resolved(starting), context=variables)
    lane.follow(_STARTED, task)
    await asyncio.wait([task], timeout=max(seconds, 0))
    if task.done():  # what it set, such as a current span, is for the call to see
        for variable, value in variables.items():
            variable.set(value)
    return now() - began
