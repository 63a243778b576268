"""Hands a run's events to the application while it runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from tramai.concurrency.threads import resolved
from tramai.core import logs
from tramai.flow.events import Event
from tramai.flow.values import copied

Listener = Callable[[Event], object]


@asynccontextmanager
async def feeding(listener: Listener | None) -> AsyncIterator[Callable[[Event], None]]:
    """Gives a function that never waits. The listener gets every event in order, and cannot fail the run."""
    if listener is None:
        yield lambda event: None
        return
    queue: asyncio.Queue[Event | None] = asyncio.Queue()

    async def deliver() -> None:
        while (event := await queue.get()) is not None:
            try:
                await resolved(listener(replace(event, data=copied(event.data))))
            except Exception as error:
                logs.log(logs.ERROR, "tramai.on_event_failed", exc_info=error)

    task = asyncio.create_task(deliver())
    try:
        yield queue.put_nowait
        queue.put_nowait(None)
        await task
    finally:
        task.cancel()
