"""Identical calls in flight share one piece of work."""

import asyncio
import copy
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tramai.concurrency.tasks import stop
from tramai.core.errors import TramaiError
from tramai.engine.call import Call
from tramai.engine.hooks.observers import Observers
from tramai.engine.send.limits import Deadline, Tally

T = TypeVar("T")


@dataclass(slots=True)
class _Flight:
    shared: Call  # belongs to no caller, so that any of them can leave
    task: asyncio.Task[Any]
    waiters: dict[Call, None] = field(default_factory=dict)
    charged: bool = False

    def charge(self, call: Call) -> None:
        if not self.charged:
            self.charged = True
            call.tally.add(self.shared.tally)


async def share(call: Call, key: object, work: Callable[[Call], Coroutine[Any, Any, T]]) -> tuple[T, bool]:
    """The result of `work`, and whether this call began it. The first to take the result is charged."""
    flights: dict[object, _Flight] = call.runtime.flights.get(dict)
    flight = flights.get(key)
    leads = flight is None or flight.task.done()
    if flight is None or leads:
        observers, deadline = Observers(call.observers.lanes), Deadline(call.deadline.at)
        shared = replace(call, observers=observers, tally=Tally(), deadline=deadline, _context=call.context)
        flight = flights[key] = _Flight(shared, call.runtime.tasks.spawn(work(shared)))
    shared = flight.shared
    flight.waiters[call] = None
    shared.deadline.at = max(shared.deadline.at, call.deadline.at)
    try:
        await asyncio.wait([flight.task])
        flight.charge(call)
    finally:
        call.deadline.waits_for(shared.deadline.wait, shared.deadline.name)
        del flight.waiters[call]
        if flight.waiters:
            shared.observers.lanes = next(iter(flight.waiters)).observers.lanes
        else:
            if flights.get(key) is flight:
                del flights[key]
            try:
                await stop(flight.task)
            finally:
                flight.charge(call)
    if flight.task.cancelled():
        call.runtime.check_open()
    if isinstance(error := flight.task.exception(), TramaiError):
        raise copy.copy(error) from error.__cause__  # each caller's error carries its own report
    return flight.task.result(), leads
