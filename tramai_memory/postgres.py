"""Chat memory and sessions in PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from tramai.storage.postgres import Database, Transaction
from tramai_memory.sql import SqlChatMemory, SqlSessionStore, SqlStore, digest
from tramai_memory.window import Window

_TURNS = (
    "CREATE TABLE tramai_turns (position BIGINT GENERATED ALWAYS AS IDENTITY, conversation BYTEA,"
    " turn TEXT NOT NULL, PRIMARY KEY (conversation, position))",
)
_SESSIONS = (
    "CREATE TABLE tramai_sessions (position BIGINT GENERATED ALWAYS AS IDENTITY, session BYTEA,"
    " key_digest BYTEA, key BYTEA NOT NULL, value BYTEA NOT NULL, PRIMARY KEY (session, key_digest))",
)


class _OnServer(SqlStore):
    def __init__(self, url: str, format: str, schema: Sequence[str]) -> None:
        self._database = Database(url, format=format, version=1, schema=schema)
        self._place = self._database.place

    def close(self) -> None:
        """Close its connections. It cannot be used afterwards."""
        self._database.close()

    def _reading(self) -> AbstractContextManager[Transaction]:
        return self._database.read()

    @contextmanager
    def _writing(self, id: str) -> Iterator[Transaction]:
        with self._database.write() as db:
            db.execute("SELECT pg_advisory_xact_lock(?)", [int.from_bytes(digest(id)[:8], signed=True)])
            yield db

    def _forget_erased(self, cleared: str) -> None:
        """A client cannot: the server's vacuum, log and backups decide how long deleted rows last."""


class PostgresChatMemory(_OnServer, SqlChatMemory):
    """Keeps every turn and loads a window. Any number of machines may share it. Needs the `postgres` extra.

    It connects on first use, and makes its table then. A server that cannot be used gives a `StoreError`.

    Args:
        url: A connection URL, such as "postgresql://shop@db/shop", or any other connection string of libpq.
        max_messages: How many of the newest messages the model is shown, in whole turns.
        max_tokens: A further limit on that window, by estimate.

    Raises:
        ConfigurationError: An argument is not valid, or the extra is not installed.
    """

    _NEWEST_FIRST = (
        "SELECT convert_to(turn, 'UTF8') FROM tramai_turns WHERE conversation = ?"
        " ORDER BY position DESC LIMIT ?"
    )
    _ERASE = "DELETE FROM tramai_turns WHERE conversation = ?"

    def __init__(self, url: str, *, max_messages: int = 20, max_tokens: int | None = None) -> None:
        self._window = Window(max_messages, max_tokens)
        super().__init__(url, "chat memory", _TURNS)


class PostgresSessionStore(_OnServer, SqlSessionStore):
    """Keeps the sessions of flows. Any number of machines may share it. Needs the `postgres` extra.

    It connects on first use, and makes its table then. A server that cannot be used gives a `StoreError`.

    Args:
        url: A connection URL, such as "postgresql://shop@db/shop", or any other connection string of libpq.

    Raises:
        ConfigurationError: The URL is not valid, or the extra is not installed.
    """

    _LOAD = "SELECT key, value FROM tramai_sessions WHERE session = ? ORDER BY position"
    _ERASE = "DELETE FROM tramai_sessions WHERE session = ?"

    def __init__(self, url: str) -> None:
        super().__init__(url, "session store", _SESSIONS)
