"""Chat memory in a SQLite file."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from tramai.core.errors import StoreError
from tramai.core.messages import Message
from tramai.storage.sqlite import Database
from tramai_memory import turns
from tramai_memory.window import Window, flat

if TYPE_CHECKING:
    from sqlite3 import Connection

_SCHEMA = (
    "CREATE TABLE tramai_turns (position INTEGER PRIMARY KEY, conversation BLOB, turn TEXT)",
    "CREATE INDEX tramai_turns_in_order ON tramai_turns (conversation) WHERE conversation IS NOT NULL",
)
# Not DELETE: that moves other rows between pages, and leaves copies of them that secure_delete never finds.
# Rows that are only added at the end and emptied in place stay where they were written.
_ERASE = "UPDATE tramai_turns SET conversation = NULL, turn = NULL WHERE conversation = ?"
_NEWEST_FIRST = (
    "SELECT CAST(ifnull(turn, '') AS BLOB) FROM tramai_turns WHERE conversation = ? ORDER BY position DESC"
)
_ERASE_TIMEOUT = 30.0


class SqliteChatMemory:
    """Keeps every turn and loads a window. Threads and processes of one machine may share the file."""

    def __init__(
        self, path: str | os.PathLike[str], *, max_messages: int = 20, max_tokens: int | None = None
    ) -> None:
        self._window = Window(max_messages, max_tokens)
        self._database = Database(path, format="chat memory", version=1, schema=_SCHEMA)
        self._place = str(self._database.path)

    def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window."""
        with (
            self._database.read() as connection,
            closing(connection.execute(_NEWEST_FIRST, _key(id))) as rows,
        ):
            return flat(self._window.select(turns.decode(turn, self._place) for (turn,) in rows))

    def history(self, id: str) -> list[Message]:
        """The whole conversation, oldest first."""
        with self._database.read() as connection:
            rows = connection.execute(_NEWEST_FIRST, _key(id)).fetchall()
        return flat(turns.decode(turn, self._place) for (turn,) in reversed(rows))

    def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn, whole or not at all."""
        if not messages:
            return
        turn = turns.encode(messages)
        with self._write(id) as (connection, newest):
            if newest is not None:
                turns.decode(newest, self._place)
            connection.execute("INSERT INTO tramai_turns VALUES (NULL, ?, ?)", (*_key(id), turn))

    def clear(self, id: str) -> None:
        """Delete the conversation, and overwrite its text in the file and in the file's log."""
        with self._write(id) as (connection, newest):
            if newest is not None:
                turns.refuse_newer(newest, self._place)
            connection.execute(_ERASE, _key(id))
        give_up = time.monotonic() + _ERASE_TIMEOUT
        while not self._empty_log():
            if time.monotonic() > give_up:
                raise StoreError(
                    f"The conversation is deleted, but a reader keeps its text in {self._place}-wal. "
                    "End that reader's transaction, and clear the conversation again."
                )
            time.sleep(0.02)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _write(self, id: str) -> Iterator[tuple["Connection", bytes | None]]:
        """The only writer, and the conversation's newest turn."""
        with self._database.write() as connection:
            connection.execute("PRAGMA secure_delete = ON")  # for inserts too, as one splits the first page
            rows = connection.execute(f"{_NEWEST_FIRST} LIMIT 1", _key(id)).fetchall()
            yield connection, rows[0][0] if rows else None

    def _empty_log(self) -> bool:
        with self._database.read() as connection:
            connection.commit()  # a checkpoint cannot run inside a transaction
            [(patience,)] = connection.execute("PRAGMA busy_timeout")
            connection.execute("PRAGMA busy_timeout = 100")  # it holds up every writer while it waits
            try:
                [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {patience}")
            return not busy


def _key(id: str) -> tuple[bytes]:
    """A digest fits any id in a small index entry."""
    return (hashlib.sha256(id.encode("utf-8", "surrogatepass")).digest(),)
