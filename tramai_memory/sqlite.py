"""Chat memory and sessions in a SQLite file. Text that is cleared leaves no copy on disk.

They never DELETE: that moves other rows between pages, and leaves copies of them that secure_delete never
finds. Rows that are only added at the end and emptied in place stay where they were written.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from tramai.core.errors import StoreError
from tramai.storage.sqlite import Database
from tramai_memory.sql import SqlChatMemory, SqlSessionStore, SqlStore
from tramai_memory.window import Window

if TYPE_CHECKING:
    from sqlite3 import Connection

_ERASE_TIMEOUT = 30.0

_TURNS = (
    "CREATE TABLE tramai_turns (position INTEGER PRIMARY KEY, conversation BLOB, turn TEXT)",
    "CREATE INDEX tramai_turns_in_order ON tramai_turns (conversation) WHERE conversation IS NOT NULL",
)
_SESSIONS = (
    "CREATE TABLE tramai_sessions"
    " (position INTEGER PRIMARY KEY, session BLOB, key_digest BLOB, key BLOB, value BLOB)",
    "CREATE INDEX tramai_sessions_by_key ON tramai_sessions (session, key_digest) WHERE session IS NOT NULL",
)


class _InFile(SqlStore):
    def __init__(self, path: str | os.PathLike[str], format: str, schema: Sequence[str]) -> None:
        self._database = Database(path, format=format, version=1, schema=schema)
        self._place = str(self._database.path)

    def close(self) -> None:
        """Close the file. An engine or a runner leaves that to you."""
        self._database.close()

    def _reading(self) -> AbstractContextManager["Connection"]:
        return self._database.read()

    @contextmanager
    def _writing(self, id: str) -> Iterator["Connection"]:
        with self._database.write() as connection:
            connection.execute("PRAGMA secure_delete = ON")  # for inserts too, as one splits the first page
            yield connection

    def _forget_erased(self, cleared: str) -> None:
        if not self._database.empty_log(_ERASE_TIMEOUT):
            raise StoreError(
                f"The {cleared} is deleted, but a reader keeps its text in {self._place}-wal. "
                f"End that reader's transaction, and clear the {cleared} again."
            )


class SqliteChatMemory(_InFile, SqlChatMemory):
    """Keeps every turn and loads a window. Threads and processes of one machine may share the file.

    Example:
        with SqliteChatMemory("chat.db") as memory, TramaiEngine(provider, memory=memory) as engine:
            engine.create(Support).chat("ticket-7", "Hello.")

    Args:
        path: A file on a local disk, which is made if it is missing. It may also hold your own tables.
        max_messages: How many of the newest messages the model is shown, in whole turns.
        max_tokens: A further limit on that window, by estimate.

    Raises:
        ConfigurationError: An argument is not valid.
        StoreError: The file cannot be opened, is damaged, or is from a newer release.
    """

    _NEWEST_FIRST = (
        "SELECT CAST(ifnull(turn, '') AS BLOB) FROM tramai_turns WHERE conversation = ?"
        " ORDER BY position DESC LIMIT ?"
    )
    _ERASE = "UPDATE tramai_turns SET conversation = NULL, turn = NULL WHERE conversation = ?"

    def __init__(
        self, path: str | os.PathLike[str], *, max_messages: int = 20, max_tokens: int | None = None
    ) -> None:
        self._window = Window(max_messages, max_tokens)
        super().__init__(path, "chat memory", _TURNS)


class SqliteSessionStore(_InFile, SqlSessionStore):
    """Keeps the sessions of flows. Threads and processes of one machine may share the file.

    Example:
        runner = FlowRunner(sessions=SqliteSessionStore("sessions.db"))

    Args:
        path: A file on a local disk, which is made if it is missing. It may also hold your own tables.

    Raises:
        ConfigurationError: The path is not valid.
        StoreError: The file cannot be opened, is damaged, or is from a newer release.
    """

    _LOAD = (
        "SELECT CAST(ifnull(key, '') AS BLOB), CAST(ifnull(value, '') AS BLOB) FROM tramai_sessions"
        " WHERE session = ? ORDER BY position"
    )
    _ERASE = (
        "UPDATE tramai_sessions SET session = NULL, key_digest = NULL, key = NULL, value = NULL"
        " WHERE session = ?"
    )

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "session store", _SESSIONS)
