"""A SQLite connection that is never open across a fork.

SQLite remembers its file locks in memory, and a child inherits that memory but not the locks. Even a new
connection in the child could then corrupt the file. So a fork waits for open transactions and closes
every connection; each side opens its own on next use.
"""

import os
import threading
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite3 import Connection


class ForkSafeConnection:
    """Hold `lock` to open, use or close `connection`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: Connection | None = None
        with _registry_lock:
            _links.add(self)

    def disconnect(self, *, wait: bool = True) -> None:
        if self.lock.acquire(wait):
            try:
                connection, self.connection = self.connection, None
                if connection is not None:
                    connection.close()
            finally:
                self.lock.release()


_links: weakref.WeakSet[ForkSafeConnection] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held: list[ForkSafeConnection] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for link in list(_links):
        link.lock.acquire()
        _held.append(link)
        link.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
