"""Blocking work that thousands of calls may wait for at once: a store's methods, or reading a long text."""

import contextvars
import inspect
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tramai.concurrency import spare_threads
from tramai.concurrency.forks import STATE_LOCK, PerProcess
from tramai.concurrency.threads import Errand, in_thread, resolved

T = TypeVar("T")

MOST_THREADS = 32  # for each owner, so that a store that hangs holds up no other
LONG_TEXT = 32_768  # characters; parsing or redacting more would hold the loop for tens of milliseconds

_TEXTS = object()  # the owner of all work on long texts
# Inside a bounded thread: when its work began to wait for it, by `time.monotonic`.
QUEUED_AT = contextvars.ContextVar[float | None]("tramai_queued_at", default=None)


@dataclass(slots=True)
class _Backlog:
    owner: object  # kept alive, so that no other object gets its id
    waiting: OrderedDict[Errand[Any], None] = field(default_factory=OrderedDict)
    threads: int = 0


# By the owner's id, since a user's store need not be hashable. An idle owner has no entry.
_BACKLOGS: PerProcess[dict[int, _Backlog]] = PerProcess(dict)


def needs_thread(method: Callable[..., Any]) -> bool:
    """False for an async method, and for a class whose `_runs_inline` says that it does no I/O.

    That mark is not inherited, because a user's subclass may block.
    """
    kind = type(getattr(method, "__self__", None))
    return "_runs_inline" not in vars(kind) and not inspect.iscoroutinefunction(method)


async def call_store(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a store's plain or async method without blocking the loop."""
    if not needs_thread(method):
        return await resolved(method(*args, **kwargs))
    store = getattr(method, "__self__", method)
    return await resolved(await in_bounded_thread(store, partial(method, *args, **kwargs)))


async def off_the_loop(function: Callable[..., T], /, *args: Any) -> T:
    """Run work on a text of `LONG_TEXT` characters or more, while other tasks go on."""
    return await in_bounded_thread(_TEXTS, partial(function, *args))


async def in_bounded_thread(owner: object, function: Callable[[], T]) -> T:
    """As `in_thread`, but waits while `owner` has `MOST_THREADS`. If cancelled then, it is never run."""
    if QUEUED_AT.get() is not None:  # the thread that waits for this may be the last that its owner has
        return await in_thread(function)
    context = contextvars.copy_context()
    context.run(QUEUED_AT.set, time.monotonic())
    errand: Errand[T] = Errand(partial(context.run, function))
    with STATE_LOCK:
        backlog = _BACKLOGS.get().setdefault(id(owner), _Backlog(owner))
        backlog.waiting[errand] = None
        starts = backlog.threads < MOST_THREADS
        backlog.threads += starts
    try:
        if starts:
            _start(backlog)
        await errand.done
    finally:
        with STATE_LOCK:
            backlog.waiting.pop(errand, None)
    return errand.result()


def _start(backlog: _Backlog) -> None:
    try:
        spare_threads.start(partial(_work_off, backlog), lambda: None)
    except RuntimeError as error:  # the process may start no more threads
        with STATE_LOCK:
            _leave(backlog)
            stranded = [] if backlog.threads else list(backlog.waiting)
        for errand in stranded:
            errand.error = error
            errand.report()


def _work_off(backlog: _Backlog) -> None:
    while True:
        with STATE_LOCK:
            if not backlog.waiting:
                _leave(backlog)
                return
            errand, _ = backlog.waiting.popitem(last=False)
        errand.run()
        errand.report()


def _leave(backlog: _Backlog) -> None:
    backlog.threads -= 1
    if not backlog.threads:
        _BACKLOGS.get().pop(id(backlog.owner), None)
