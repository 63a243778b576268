"""Chat memory in a SQLite file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from tramai.core.messages import Message
from tramai_memory import turns
from tramai_memory.sqlite_store import SqliteStore, digest
from tramai_memory.window import Window, flat

if TYPE_CHECKING:
    from sqlite3 import Connection

_SCHEMA = (
    "CREATE TABLE tramai_turns (position INTEGER PRIMARY KEY, conversation BLOB, turn TEXT)",
    "CREATE INDEX tramai_turns_in_order ON tramai_turns (conversation) WHERE conversation IS NOT NULL",
)
_ERASE = "UPDATE tramai_turns SET conversation = NULL, turn = NULL WHERE conversation = ?"
_NEWEST_FIRST = (
    "SELECT CAST(ifnull(turn, '') AS BLOB) FROM tramai_turns WHERE conversation = ? ORDER BY position DESC"
)


class SqliteChatMemory(SqliteStore):
    """Keeps every turn and loads a window. Threads and processes of one machine may share the file."""

    def __init__(
        self, path: str | os.PathLike[str], *, max_messages: int = 20, max_tokens: int | None = None
    ) -> None:
        self._window = Window(max_messages, max_tokens)
        super().__init__(path, "chat memory", _SCHEMA)

    def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window."""
        with (
            self._database.read() as connection,
            closing(connection.execute(_NEWEST_FIRST, (digest(id),))) as rows,
        ):
            return flat(self._window.select(turns.decode(turn, self._place) for (turn,) in rows))

    def history(self, id: str) -> list[Message]:
        """The whole conversation, oldest first."""
        with self._database.read() as connection:
            rows = connection.execute(_NEWEST_FIRST, (digest(id),)).fetchall()
        return flat(turns.decode(turn, self._place) for (turn,) in reversed(rows))

    def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn, whole or not at all."""
        if not messages:
            return
        turn = turns.encode(messages)
        with self._write(id) as (connection, newest):
            if newest is not None:
                turns.decode(newest, self._place)
            connection.execute("INSERT INTO tramai_turns VALUES (NULL, ?, ?)", (digest(id), turn))

    def clear(self, id: str) -> None:
        """Delete the conversation, and overwrite its text in the file and in the file's log."""
        with self._write(id) as (connection, newest):
            if newest is not None:
                turns.refuse_newer(newest, self._place)
            connection.execute(_ERASE, (digest(id),))
        self._erase_log("conversation")

    @contextmanager
    def _write(self, id: str) -> Iterator[tuple["Connection", bytes | None]]:
        """The only writer, and the conversation's newest turn."""
        with self._writing() as connection:
            rows = connection.execute(f"{_NEWEST_FIRST} LIMIT 1", (digest(id),)).fetchall()
            yield connection, rows[0][0] if rows else None
