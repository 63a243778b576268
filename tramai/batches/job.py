"""The calls of one batch that are in flight."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, TypeVar

from tramai.batches.patience import Outcome, Patience
from tramai.batches.progress import Progress
from tramai.concurrency.threads import call_plugin

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class BatchOutcome(Generic[Item, Value]):
    """What became of the item at `index`: its `value`, or else the `error` that its call raised."""

    index: int
    item: Item
    value: Value | None = None
    error: Exception | None = None


class BatchRun:
    """Its reader calls `step` until that gives nothing, so a slow reader slows the batch."""

    def __init__(
        self,
        method: Callable[[Any], Any],
        items: Iterator[Any] | AsyncIterator[Any],
        concurrency: int,
        patience: Patience,
        context: contextvars.Context,
        progress: Progress | None,
    ) -> None:
        self._method, self._concurrency, self._patience = method, concurrency, patience
        self._context, self._progress = context, progress
        self._items: Iterator[Any] | AsyncIterator[Any] | None = items
        self._indexes = count()
        self._calls: set[asyncio.Task[None]] = set()
        self._in_flight = 0
        self._reader: asyncio.Task[None] | None = None
        self._finished: list[BatchOutcome[Any, Any]] = []
        self._changed = asyncio.Event()
        self._input_error: Exception | None = None

    def read(self) -> list[Any]:
        """The plain items that there is room for. This runs in the reader's thread, as a cursor may need."""
        taken: list[Any] = []
        while isinstance(self._items, Iterator) and self._has_room(len(taken)):
            try:
                taken.append(next(self._items))
            except Exception as error:
                self._end_input(error)
        return taken

    async def step(self, items: Sequence[Any]) -> list[BatchOutcome[Any, Any]]:
        """Start `items`, and wait for at least one outcome. Errors of the whole batch come last."""
        for item in items:
            self._start(item)
        if isinstance(self._items, AsyncIterator) and self._reader is None:
            self._reader = asyncio.create_task(self._read_async(self._items))
        while not self._finished and (self._in_flight or self._reader):
            self._changed.clear()
            await self._changed.wait()
        finished, self._finished = self._finished, []
        self._in_flight -= len(finished)
        if not finished and self._input_error is not None:
            raise self._input_error
        if not finished and self._items is not None and (error := self._patience.reason_to_stop):
            error.add_note(f"The batch stopped after {next(self._indexes)} items, as no route was answering.")
            raise error
        return finished

    async def aclose(self) -> None:
        tasks = [*self._calls, *([self._reader] if self._reader else [])]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        if self._progress is not None:
            self._progress.close()

    def _has_room(self, taken: int = 0) -> bool:
        return self._in_flight + taken < self._concurrency and self._patience.reason_to_stop is None

    def _end_input(self, error: Exception) -> None:
        self._items = None
        self._input_error = None if isinstance(error, StopIteration | StopAsyncIteration) else error

    async def _read_async(self, items: AsyncIterator[Any]) -> None:
        """A task of its own, so that a slow source does not hold up outcomes."""
        try:
            while self._has_room():
                self._start(await anext(items))
        except Exception as error:
            self._end_input(error)
        finally:
            self._reader = None
            self._changed.set()

    def _start(self, item: Any) -> None:
        self._in_flight += 1
        task = asyncio.create_task(self._run(next(self._indexes), item), context=self._context.copy())
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _run(self, index: int, item: Any) -> None:
        outcome: BatchOutcome[Any, Any] = BatchOutcome(
            index, item, error=RuntimeError("The call was cancelled or interrupted.")
        )
        try:
            outcome = BatchOutcome(index, item, *await self._patience.run(lambda: self._attempt(item)))
        finally:
            self._finished.append(outcome)
            self._changed.set()
        if self._progress is not None:
            self._progress.advance(failed=outcome.error is not None)

    async def _attempt(self, item: Any) -> Outcome:
        try:
            return await call_plugin(self._method, item), None
        except Exception as error:
            return None, error
