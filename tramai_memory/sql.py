"""What chat memories and session stores do in any SQL database. Subclasses connect, lock and erase."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

from tramai.core.closing import Closing
from tramai.core.messages import Message
from tramai.storage import sessions
from tramai_memory import turns
from tramai_memory.window import Window, flat

_ALL = 2**62


class SqlStore(Closing):
    _place: str  # for errors

    @abstractmethod
    def _reading(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _writing(self, id: str) -> AbstractContextManager[Any]:
        """A transaction in which nobody else writes to `id`."""

    @abstractmethod
    def _forget_erased(self, cleared: str) -> None:
        """Leave no copy of erased text, if the database allows that."""


class SqlChatMemory(SqlStore):
    _window: Window
    _NEWEST_FIRST: str  # takes a conversation and a limit, and gives bytes
    _ERASE: str

    def load(self, id: str) -> list[Message]:
        """The newest turns that fit the window.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            StoreError: The database failed, or a stored turn is damaged or from a newer release.
        """
        most = min(self._window.max_messages, _ALL)  # a turn has at least one message
        with self._reading() as db, closing(db.execute(self._NEWEST_FIRST, (digest(id), most))) as rows:
            return flat(self._window.select(turns.decode(turn, self._place) for (turn,) in rows))

    def history(self, id: str) -> list[Message]:
        """The whole conversation, oldest first.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            StoreError: The database failed, or a stored turn is damaged or from a newer release.
        """
        with self._reading() as db:
            rows = db.execute(self._NEWEST_FIRST, (digest(id), _ALL)).fetchall()
        return flat(turns.decode(turn, self._place) for (turn,) in reversed(rows))

    def append(self, id: str, messages: Sequence[Message]) -> None:
        """Store one turn, whole or not at all.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.
            messages: The prompt, any tool calls with their results, and the answer.

        Raises:
            StoreError: The database failed, or a stored turn is damaged or from a newer release.
        """
        if not messages:
            return
        turn = turns.encode(messages)
        with self._writing(id) as db:
            for (newest,) in db.execute(self._NEWEST_FIRST, (digest(id), 1)).fetchall():
                turns.decode(newest, self._place)
            db.execute("INSERT INTO tramai_turns (conversation, turn) VALUES (?, ?)", (digest(id), turn))

    def clear(self, id: str) -> None:
        """Delete the conversation. SQLite also overwrites its text in the file and in the file's log.

        Args:
            id: The conversation's key in the store. The engine makes it from the namespace and the id.

        Raises:
            StoreError: The database failed, or a stored turn is from a newer release.
        """
        with self._writing(id) as db:
            for (newest,) in db.execute(self._NEWEST_FIRST, (digest(id), 1)).fetchall():
                turns.refuse_newer(newest, self._place)
            db.execute(self._ERASE, (digest(id),))
        self._forget_erased("conversation")


class SqlSessionStore(SqlStore):
    """A row for each key."""

    _LOAD: str  # takes a session, and gives bytes
    _ERASE: str

    def load(self, id: str) -> dict[str, Any]:
        """The session, which is empty if it was never saved.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.

        Raises:
            StoreError: The database failed, or the session is damaged.
        """
        with self._reading() as db:
            rows = db.execute(self._LOAD, (digest(id),)).fetchall()
        return sessions.decode(rows, self._place)

    def save(self, id: str, changed: Mapping[str, Any], removed: Sequence[str] = ()) -> None:
        """Set and remove these keys together, and leave the others.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.
            changed: The keys to set, with plain JSON values.
            removed: The keys to delete.

        Raises:
            ConfigurationError: A key is no `str`, or a value is not plain JSON. Nothing is saved.
            StoreError: The database failed.
        """
        writes, session = sessions.encode(changed, removed), digest(id)
        with self._writing(id) as db:
            db.executemany(f"{self._ERASE} AND key_digest = ?", [(session, digest(key)) for key in writes])
            db.executemany(
                "INSERT INTO tramai_sessions (session, key_digest, key, value) VALUES (?, ?, ?, ?)",
                [(session, digest(key), key, value) for key, value in writes.items() if value],
            )

    def clear(self, id: str) -> None:
        """Delete the session. SQLite also overwrites its text, earlier values too, in the file and log.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.

        Raises:
            StoreError: The database failed.
        """
        with self._writing(id) as db:
            db.execute(self._ERASE, (digest(id),))
        self._forget_erased("session")


def digest(name: str | bytes) -> bytes:
    """Fits any name in a small index entry, and keeps its text out of the index, whose entries do move."""
    return hashlib.sha256(name.encode("utf-8", "surrogatepass") if isinstance(name, str) else name).digest()
