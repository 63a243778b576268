"""Threads that are used again, for a block that makes many short blocking calls."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from tramai.concurrency.forks import Origin

_WorkAndReport = tuple[Callable[[], None], Callable[[], None]]


class _Spares:
    def __init__(self, *, keeps: bool) -> None:
        self.keeps, self.origin = keeps, Origin()
        self.idle: deque[queue.SimpleQueue[_WorkAndReport | None]] = deque()

    def serve(self, inbox: "queue.SimpleQueue[_WorkAndReport | None]") -> None:
        while (call := inbox.get()) is not None:
            work, then = call
            work()
            self.idle.append(inbox)  # before the caller hears, so that its next call finds this thread
            then()
            del call, work, then  # an idle thread must not keep their values alive
            if not self.keeps:
                self.dismiss()

    def dismiss(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().put(None)


_SPARES: ContextVar[_Spares | None] = ContextVar("tramai_spare_threads", default=None)


@contextmanager
def reusing_threads() -> Iterator[None]:
    """Inside the block a thread that has done its work waits for more, as starting one holds up the loop."""
    token = _SPARES.set(spares := _Spares(keeps=True))
    try:
        yield
    finally:
        spares.keeps = False
        spares.dismiss()
        _SPARES.reset(token)


def start(work: Callable[[], None], then: Callable[[], None]) -> None:
    """Call both in a thread that does nothing else meanwhile. If none is idle, a new one starts."""
    spares = _SPARES.get()
    if spares is None or not spares.origin.is_here:
        spares = _Spares(keeps=False)
    try:
        inbox = spares.idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=spares.serve, args=[inbox], name="tramai-worker", daemon=True).start()
    inbox.put((work, then))
