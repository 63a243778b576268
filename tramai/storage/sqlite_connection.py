"""A SQLite connection that is never open across a fork.

SQLite remembers its file locks in memory, and a child inherits that memory but not the locks. Even a new
connection in the child could then corrupt the file. So a fork waits for open transactions and closes
every connection; each side opens its own on next use.
"""

import threading
from typing import TYPE_CHECKING

from tramai.concurrency.forks import tell_of_forks

if TYPE_CHECKING:
    from sqlite3 import Connection


class ForkSafeConnection:
    """Hold `lock` to open, use or close `connection`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: Connection | None = None
        tell_of_forks(self)

    def disconnect(self, *, wait: bool = True) -> None:
        if self.lock.acquire(wait):
            try:
                connection, self.connection = self.connection, None
                if connection is not None:
                    connection.close()
            finally:
                self.lock.release()

    def before_fork(self) -> None:
        self.lock.acquire()
        self.disconnect()

    def after_fork(self) -> None:
        self.lock.release()
