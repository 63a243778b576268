"""All handling of forks.

A forked child has its parent's objects, but not its threads, and it shares its sockets. So it must neither
wait for the parent's work nor close what the parent still uses.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")

# Guards every short update of state that threads share. A fork waits for it, so a child never
# inherits it locked. Never hold it over I/O, an `await`, a thread's start or a user's code.
STATE_LOCK = threading.RLock()

# Asked each time, because some servers fork in C and run none of Python's hooks.
process_id = os.getpid


class Origin:
    """The process in which something was made."""

    __slots__ = ("_id",)

    def __init__(self) -> None:
        self._id = process_id()

    @property
    def is_here(self) -> bool:
        """False in a forked child."""
        return self._id == process_id()


class PerProcess(Generic[T]):
    """One `T` for each process. A child keeps its parent's alive, so that no finalizer closes it."""

    __slots__ = ("_create", "_values")

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._values: dict[int, T] = {}

    def get(self) -> T:
        id = process_id()
        return self._values[id] if id in self._values else self._values.setdefault(id, self._create())


class ForkAware(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self) -> None:
        """Runs in the parent and in the child."""


_aware: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_aware_lock = threading.RLock()
_prepared: list[ForkAware] = []


def tell_of_forks(listener: ForkAware) -> None:
    """Call `listener` around each fork, for as long as it lives."""
    with _aware_lock:
        _aware.add(listener)


def _before_fork() -> None:
    _aware_lock.acquire()
    try:
        for listener in list(_aware):
            _prepared.append(listener)
            listener.before_fork()
    finally:
        STATE_LOCK.acquire()  # last, because the threads that a listener waits for may need it


def _after_fork() -> None:
    STATE_LOCK.release()
    while _prepared:
        _prepared.pop().after_fork()
    _aware_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
