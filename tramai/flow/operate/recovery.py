"""Takes up the runs that have work to do and no owner."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

from tramai.concurrency.threads import resolved
from tramai.core import logs
from tramai.core.backoff import doubling
from tramai.core.checks import described
from tramai.core.errors import ConfigurationError, StoreError
from tramai.flow.results import RunBusyError, RunResult
from tramai.flow.stores.base import RunKey, RunStore, RunSummary
from tramai.service.options import Options, applied

OptionsOf = Callable[[RunSummary], Mapping[str, Any] | Awaitable[Mapping[str, Any] | None] | None]

# A backlog is taken a few runs at a time, so that other processes get their share of it. A run that is
# still going after `_SLOW` seconds makes room for the next, so that it delays no other. But not while the
# store is what is slow: more runs would only slow it further, until leases run out.
_AT_ONCE, _SLOW = 32, 0.1
_POLL = 0.25
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 60.0  # seconds until a run that could not be recovered is tried again


class Recovery:
    """`resume` goes on with a run of the named flow, and raises `RunBusyError` if it is no longer ready."""

    def __init__(
        self,
        runs: RunStore,
        is_wanted: Callable[[RunSummary], bool],
        resume: Callable[[str, RunKey], Awaitable[RunResult[Any]]],
        options: OptionsOf | None,
    ) -> None:
        if options is not None and not callable(options):
            raise ConfigurationError(
                'options must be a function of a run\'s summary, as in lambda run: {"allowance": ...}.'
            )
        self._runs, self._is_wanted, self._resume, self._options = runs, is_wanted, resume, options
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._tasks: dict[RunKey, asyncio.Task[RunResult[Any] | None]] = {}
        self._setbacks: dict[RunKey, tuple[int, float]] = {}  # how many, and when to try again
        self._report: Callable[[RunResult[Any]], None] = lambda result: None

    async def once(self) -> list[RunResult[Any]]:
        try:
            await self._start_ready()
            results = await asyncio.gather(*self._tasks.values())
        finally:
            await self._stop()
        return [result for result in results if result is not None]

    async def forever(self, report: Callable[[RunResult[Any]], None]) -> NoReturn:
        """A store that fails at first is an error. A later outage is waited out."""
        self._report, is_failing = report, False
        try:
            await self._start_ready()
            while True:
                await asyncio.sleep(_POLL)
                for key in [key for key, task in self._tasks.items() if task.done()]:
                    self._tasks.pop(key).result()  # `report` may have raised
                try:
                    await self._start_ready()
                    is_failing = False
                except StoreError as error:
                    if not is_failing:
                        logs.log(logs.WARNING, "tramai.run_store_failed", reason=str(error))
                    is_failing = True
        finally:
            await self._stop()

    async def _start_ready(self) -> None:
        ready = {RunKey(run.namespace, run.run_id): run for run in await self._runs._ready()}
        known = ready.keys() | self._tasks.keys()
        self._setbacks = {key: setback for key, setback in self._setbacks.items() if key in known}
        for key, run in ready.items():
            _, retry_at = self._setbacks.get(key, (0, 0.0))
            if self._is_wanted(run) and key not in self._tasks and retry_at <= time.monotonic():
                self._tasks[key] = asyncio.create_task(self._when_there_is_room(key, run))

    async def _when_there_is_room(self, key: RunKey, run: RunSummary) -> RunResult[Any] | None:
        await self._room.acquire()
        has_room = True

        def make_room() -> None:
            nonlocal has_room
            if has_room:
                has_room = False
                self._room.release()

        timer: asyncio.TimerHandle

        def look_again() -> None:
            nonlocal timer
            if self._runs._lag() < _SLOW / 2:
                make_room()
            else:
                timer = loop.call_later(_SLOW, look_again)

        loop = asyncio.get_running_loop()
        timer = loop.call_later(_SLOW, look_again)
        try:
            if (result := await self._recover(key, run)) is not None:
                self._report(result)
            return result
        finally:
            timer.cancel()
            make_room()

    async def _recover(self, key: RunKey, run: RunSummary) -> RunResult[Any] | None:
        try:
            with applied(Options.of({"namespace": key.namespace})):
                given = await resolved(self._options(run)) if self._options else None
            if not isinstance(given, Mapping | None):
                raise ConfigurationError(
                    f"options must give a dictionary of call options, not {described(given)}."
                )
            with applied(Options.of({**(given or {}), "namespace": key.namespace})):
                return await self._resume(run.flow, key)
        except RunBusyError:
            return None
        except Exception as error:  # one run's trouble must not stop the others
            count, _ = self._setbacks.get(key, (0, 0.0))
            self._setbacks[key] = count + 1, time.monotonic() + doubling(_FIRST_RETRY, count, _LONGEST_RETRY)
            where: dict[str, Any] = {"run_id": key.run_id, "namespace": key.namespace, "flow": run.flow}
            logs.log(
                logs.WARNING, "tramai.run_not_recovered", **where, reason=f"{type(error).__name__}: {error}"
            )
            return None

    async def _stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
