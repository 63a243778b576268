"""Takes up the runs that have work to do and no owner."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container, Mapping
from typing import Any, NoReturn

from tramai.concurrency.threads import resolved
from tramai.core import logs
from tramai.core.errors import ConfigurationError, StoreError
from tramai.flow.results import RunBusyError, RunResult
from tramai.flow.stores.base import RunKey, RunStore, RunSummary
from tramai.service.options import Options, applied

OptionsOf = Callable[[RunSummary], Mapping[str, Any] | Awaitable[Mapping[str, Any] | None] | None]

# A backlog is taken a few runs at a time, so that other processes get their share of it. A run that is
# still going after `_SLOW` seconds makes room for the next, so that it delays no other.
_AT_ONCE, _SLOW = 32, 0.1
_POLL = 0.25
_RETRY_AFTER = 30.0  # seconds until a run that could not be recovered is tried, and warned of, again


class Recovery:
    """`resume` goes on with a run of the named flow, and raises `RunBusyError` if it is no longer ready."""

    def __init__(
        self,
        runs: RunStore,
        flows: Container[str],
        resume: Callable[[str, RunKey], Awaitable[RunResult[Any]]],
        options: OptionsOf | None,
    ) -> None:
        if options is not None and not callable(options):
            raise ConfigurationError(
                'options must be a function of a run\'s summary, as in lambda run: {"allowance": ...}.'
            )
        self._runs, self._flows, self._resume, self._options = runs, flows, resume, options
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._tasks: dict[RunKey, asyncio.Task[RunResult[Any] | None]] = {}
        self._not_before: dict[RunKey, float] = {}

    async def once(self) -> list[RunResult[Any]]:
        try:
            await self._start_ready()
            results = await asyncio.gather(*self._tasks.values())
        finally:
            await self._stop()
        return [result for result in results if result is not None]

    async def forever(self, report: Callable[[RunResult[Any]], None]) -> NoReturn:
        """A store that fails at first is an error. A later outage is waited out."""
        is_failing = False
        try:
            await self._start_ready()
            while True:
                await asyncio.sleep(_POLL)
                for key in [key for key, task in self._tasks.items() if task.done()]:
                    if (result := self._tasks.pop(key).result()) is not None:
                        report(result)
                try:
                    await self._start_ready()
                    is_failing = False
                except StoreError as error:
                    if not is_failing:
                        logs.log(logs.WARNING, "tramai.run_store_failed", reason=str(error))
                    is_failing = True
                    self._not_before.clear()  # the outage may be all that was wrong with those runs
        finally:
            await self._stop()

    async def _start_ready(self) -> None:
        now = time.monotonic()
        self._not_before = {key: at for key, at in self._not_before.items() if at > now}
        for run in await self._runs._ready():
            key = RunKey(run.namespace, run.run_id)
            if run.flow in self._flows and key not in self._tasks and key not in self._not_before:
                self._tasks[key] = asyncio.create_task(self._when_there_is_room(key, run))

    async def _when_there_is_room(self, key: RunKey, run: RunSummary) -> RunResult[Any] | None:
        await self._room.acquire()
        has_room = True

        def make_room() -> None:
            nonlocal has_room
            if has_room:
                has_room = False
                self._room.release()

        timer = asyncio.get_running_loop().call_later(_SLOW, make_room)
        try:
            return await self._recover(key, run)
        finally:
            timer.cancel()
            make_room()

    async def _recover(self, key: RunKey, run: RunSummary) -> RunResult[Any] | None:
        try:
            with applied(Options.of({"namespace": key.namespace})):
                given = await resolved(self._options(run)) if self._options else None
            if not isinstance(given, Mapping | None):
                raise ConfigurationError(
                    f"options must give a dictionary of call options, not a {type(given).__name__}."
                )
            with applied(Options.of({**(given or {}), "namespace": key.namespace})):
                return await self._resume(run.flow, key)
        except RunBusyError:
            return None
        except Exception as error:  # one run's trouble must not stop the others
            self._not_before[key] = time.monotonic() + _RETRY_AFTER
            where: dict[str, Any] = {"run_id": key.run_id, "namespace": key.namespace, "flow": run.flow}
            logs.log(
                logs.WARNING, "tramai.run_not_recovered", **where, reason=f"{type(error).__name__}: {error}"
            )
            return None

    async def _stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
