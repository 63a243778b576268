"""What the stores in SQLite share: text that is cleared leaves no copy on disk.

They never DELETE: that moves other rows between pages, and leaves copies of them that secure_delete never
finds. Rows that are only added at the end and emptied in place stay where they were written.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tramai.core.closing import Closing
from tramai.core.errors import StoreError
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

_ERASE_TIMEOUT = 30.0


class SqliteStore(Closing):
    def __init__(self, path: str | os.PathLike[str], format: str, schema: Sequence[str]) -> None:
        self._database = Database(path, format=format, version=1, schema=schema)
        self._place = str(self._database.path)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _writing(self) -> Iterator["Connection"]:
        with self._database.write() as connection:
            connection.execute("PRAGMA secure_delete = ON")  # for inserts too, as one splits the first page
            yield connection

    def _erase_log(self, cleared: str) -> None:
        if not self._database.empty_log(_ERASE_TIMEOUT):
            raise StoreError(
                f"The {cleared} is deleted, but a reader keeps its text in {self._place}-wal. "
                f"End that reader's transaction, and clear the {cleared} again."
            )


def digest(name: str | bytes) -> bytes:
    """Fits any name in a small index entry, and keeps its text out of the index, whose entries do move."""
    return hashlib.sha256(name.encode("utf-8", "surrogatepass") if isinstance(name, str) else name).digest()
