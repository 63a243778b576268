"""`batch`: one method over many items."""

import contextvars
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sized
from typing import Any, Generic, overload

from tramai.batches.job import BatchOutcome, BatchRun, Item, Value
from tramai.batches.patience import Patience
from tramai.batches.progress import Progress, is_wanted
from tramai.concurrency.loop_thread import LoopThread
from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError
from tramai.engine.proxy import awaitable_form
from tramai.service.options import CURRENT, Options


class Batch(Generic[Item, Value]):
    """Iterate it once, with `for` or `async for`. Leaving the loop cancels the calls in flight."""

    def __init__(
        self, method: Callable[[Item], Any], items: Any, concurrency: int, progress: bool, patience: float
    ) -> None:
        self._method, self._runtime = awaitable_form(method)
        self._items, self._concurrency, self._shows_progress = items, concurrency, progress
        self._patience = Patience(patience, concurrency)
        self._context = contextvars.copy_context()  # options are those of this moment, as for any call

    def _job(self) -> BatchRun:
        items, self._items = self._items, None
        if items is None:
            raise ConfigurationError("A batch is iterated once. Call batch() again, or keep its outcomes.")
        progress = None
        if self._shows_progress:
            progress = Progress(len(items) if isinstance(items, Sized) else None)
            self._context.run(lambda: CURRENT.set(CURRENT.get().under(Options(observers=(progress,)))))
        source = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        return BatchRun(self._method, source, self._concurrency, self._patience, self._context, progress)

    def _read(self, job: BatchRun) -> list[Any]:
        if self._runtime is not None:
            self._runtime.check_open()
        return job.read()

    async def __aiter__(self) -> AsyncIterator[BatchOutcome[Item, Value]]:
        job = self._job()
        try:
            while outcomes := await job.step(self._read(job)):
                for outcome in outcomes:
                    yield outcome
        finally:
            await job.aclose()

    def __iter__(self) -> Iterator[BatchOutcome[Item, Value]]:
        job, thread = self._job(), self._runtime.thread if self._runtime else LoopThread()
        try:
            while outcomes := thread.run(job.step(self._read(job))):
                yield from outcomes
        finally:
            if thread.loop is not None:
                thread.run(job.aclose())
            if self._runtime is None:
                thread.stop()


@overload
def batch(
    method: Callable[[Item], Awaitable[Value]],
    items: Iterable[Item] | AsyncIterable[Item],
    concurrency: int = 32,
    progress: bool | None = None,
    patience: float = 120,
) -> Batch[Item, Value]: ...
@overload
def batch(
    method: Callable[[Item], Value],
    items: Iterable[Item] | AsyncIterable[Item],
    concurrency: int = 32,
    progress: bool | None = None,
    patience: float = 120,
) -> Batch[Item, Value]: ...
def batch(
    method: Callable[[Any], Any],
    items: Any,
    concurrency: int = 32,
    progress: bool | None = None,
    patience: float = 120,
) -> Batch[Any, Any]:
    """Call a method on many items, and yield a `BatchOutcome` for each as it finishes.

        for outcome in batch(billing.extract, texts):  # or `async for`
            print(outcome.index, outcome.error or outcome.value)

    Args:
        method: A service's method, or any function, of one argument. It may be plain or async.
        items: Read lazily, so they need not fit in memory. They may be an async iterable.
        concurrency: The most calls in flight.
        progress: Whether to show a bar. By default one is shown on a terminal.
        patience: For how many seconds an item is tried again while every route is down or rate-limited.

    Raises:
        ConfigurationError: An argument is not valid, or `method` is a stream.
    """
    check_number("concurrency", concurrency, whole=True)
    check_number("patience", patience, zero=True)
    if not callable(method):
        raise ConfigurationError("batch takes the method itself, as in batch(billing.extract, texts).")
    if isinstance(items, str | bytes) or not isinstance(items, Iterable | AsyncIterable):
        raise ConfigurationError(
            f"batch takes a list or an iterator of items, not one {type(items).__name__}."
        )
    return Batch(method, items, concurrency, is_wanted(progress), patience)
