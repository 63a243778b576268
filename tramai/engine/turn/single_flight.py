"""Identical calls in flight share one piece of work."""

import asyncio
import copy
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tramai.concurrency.threads import stop
from tramai.core.errors import TramaiError
from tramai.engine.call import Call, Tally

T = TypeVar("T")


@dataclass(slots=True)
class _Flight:
    work: Call  # belongs to no caller, so that any of them can leave
    task: asyncio.Task[Any]
    waiters: dict[Call, None] = field(default_factory=dict)
    charged: bool = False

    def charge(self, call: Call) -> None:
        if not self.charged:
            self.charged, call.tally = True, self.work.tally


async def share(call: Call, key: object, work: Callable[[Call], Coroutine[Any, Any, T]]) -> tuple[T, bool]:
    """The result of `work`, and whether this call began it. The first to take the result is charged."""
    flights: dict[object, _Flight] = call.runtime.flights.get(dict)
    flight = flights.get(key)
    leads = flight is None or flight.task.done()
    if flight is None or leads:
        shared = replace(call, tally=Tally(), _context=call.context)
        flight = flights[key] = _Flight(shared, call.runtime.spawn(work(shared)))
    flight.waiters[call] = None
    flight.work.deadline_at = max(flight.work.deadline_at, call.deadline_at)
    try:
        await asyncio.wait([flight.task])
        flight.charge(call)
    finally:
        del flight.waiters[call]
        if flight.waiters:
            flight.work.observers = next(iter(flight.waiters)).observers
        else:
            if flights.get(key) is flight:
                del flights[key]
            flight.charge(call)
            await stop(flight.task)
    if flight.task.cancelled():
        call.runtime.check_open()
    if isinstance(error := flight.task.exception(), TramaiError):
        raise copy.copy(error) from error.__cause__  # each caller's error carries its own report
    return flight.task.result(), leads
