"""Under gevent, our loop threads are greenlets that share one real thread with the whole program.

Python keeps the running loop for each real thread. Every greenlet would see ours: Django would refuse its
queries, and no second loop could start. So that state is swapped whenever a loop's greenlet takes or gives
up the thread. A real thread would not do, since gevent starts child processes on the main thread only.
"""

import asyncio
import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import gevent.event
import gevent.selectors
import greenlet

from tramai.concurrency.forks import Origin

# For each loop's greenlet, the state that is not in force: its own while it sleeps, else the program's.
_ASIDE: dict[greenlet.greenlet, tuple[asyncio.AbstractEventLoop | None, Any]] = {}
_TRACED: weakref.WeakSet[Any] = weakref.WeakSet()  # hubs, of which each real thread has one


@contextlib.contextmanager
def own_running_loop() -> Iterator[None]:
    """A loop that runs inside the block is seen by this greenlet alone."""
    if (hub := gevent.get_hub()) not in _TRACED:
        _TRACED.add(hub)
        _trace_switches()
    me = greenlet.getcurrent()
    _ASIDE[me] = None, (None, None)
    _swap(me)
    try:
        yield
    finally:
        _swap(me)
        del _ASIDE[me]


def _trace_switches() -> None:
    earlier = greenlet.gettrace()

    def switched(event: Any, origin_and_target: tuple[greenlet.greenlet, greenlet.greenlet]) -> None:
        for each in origin_and_target:
            if each in _ASIDE:
                _swap(each)
        if earlier is not None:
            earlier(event, origin_and_target)

    greenlet.settrace(switched)


def _swap(owner: greenlet.greenlet) -> None:
    loop, hooks = _ASIDE[owner]
    _ASIDE[owner] = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    asyncio._set_running_loop(loop)  # underscored, but exported by asyncio for code that runs loops
    sys.set_asyncgen_hooks(*hooks)


class ParentOnlySelector(gevent.selectors.GeventSelector):
    """Unlike a thread, a greenlet survives a fork. In the child it would read the parent's sockets."""

    def __init__(self) -> None:
        super().__init__()
        self._origin = Origin()

    def select(self, timeout: float | None = None) -> Any:
        ready = super().select(timeout)
        if not self._origin.is_here:
            gevent.event.Event().wait()  # for good
        return ready
