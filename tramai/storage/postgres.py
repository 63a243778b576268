"""One stored format in a PostgreSQL database, which other formats and the user's own tables may share."""

import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from tramai.concurrency.forks import STATE_LOCK, Origin, PerProcess
from tramai.core import logs
from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.extras import require
from tramai.core.masking import masked
from tramai.storage.timeouts import LastTimeout

if TYPE_CHECKING:
    from psycopg import Connection, Cursor, Error
    from psycopg_pool import ConnectionPool

LOCK_TIMEOUT = "30s"

_MOST_CONNECTIONS = 4
_PATIENCE = 10.0  # seconds to wait for a connection, which lets a server restart
_SETUP_LOCK = 0x7472616D6169  # "tramai"
_FORMATS = "CREATE TABLE IF NOT EXISTS tramai_formats (format TEXT PRIMARY KEY, version INT NOT NULL)"
# Without these, a server that vanishes from the network would hold a call for many minutes.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "tramai",
}
_FIXES = {  # by the class of the error's SQLSTATE
    "25": "Use the primary server, and check that this process is not stalled.",
    "3F": "Create the schema that the URL's search_path names.",
    "42": "Let this user create and use the tables whose names start with tramai_, or choose another schema.",
    "53": "The server is out of disk, memory or connections.",
    "55": "Another connection keeps it locked. End that one's transaction, or try again.",
}
_OTHER_FIX = "Check the URL, and that the server is up."

logs.silence("psycopg.pool")  # it warns of each try to reconnect, where a store raises once


def is_postgres_url(text: str) -> bool:
    return text.startswith(("postgresql://", "postgres://"))


class Transaction:
    """Takes `?` for a parameter, as SQLite does, so that stores can share their statements."""

    def __init__(self, connection: "Connection[Any]", server_time: float) -> None:
        self._connection, self._clock_offset = connection, server_time - time.monotonic()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> "Cursor[Any]":
        return self._connection.execute(sql.replace("?", "%s"), parameters, binary=True)

    def executemany(self, sql: str, rows: Sequence[Sequence[Any]], /) -> None:
        self._connection.cursor().executemany(sql.replace("?", "%s"), rows)

    def now(self) -> float:
        """The server's time, on which all machines agree."""
        return self._clock_offset + time.monotonic()


class Database:
    """Safe across threads, processes, forks and machines. Transactions block; do not nest them.

    It connects on first use, and then runs the statements in `schema` unless some process has. A writer that
    is idle for `longest_stall` seconds inside a transaction is cut off, so that it keeps no row locked.
    """

    def __init__(
        self, url: str, *, format: str, version: int, schema: Sequence[str], longest_stall: float = 20
    ) -> None:
        require("postgres", f"The {format} in PostgreSQL", "psycopg", "psycopg_pool")
        self._settings = _settings(url)
        self._format, self._version, self._schema = format, version, schema
        where = ":".join(str(self._settings[key]) for key in ("host", "port") if key in self._settings)
        self.place = f"PostgreSQL at {where or 'this machine'}/{self._settings.get('dbname', '')}"
        self._begin_writing = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; "
            f"SET LOCAL idle_in_transaction_session_timeout = {int(longest_stall * 1000)}"
        )
        self._pools: PerProcess[list[ConnectionPool]] = PerProcess(list)  # at most one
        self._is_set_up = self._closed = False
        self._last_timeout = LastTimeout(_PATIENCE)
        self._last_cursor: Cursor[Any] | None = None  # only whoever holds its connection uses it

    def read(self) -> AbstractContextManager[Transaction]:
        """A snapshot, which no writer holds up."""
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def write(self) -> AbstractContextManager[Transaction]:
        """It commits if the block ends normally. Other writers go on meanwhile, so lock what you read."""
        return self._transaction(self._begin_writing)

    def call(self, sql: str, parameters: Sequence[Any]) -> Any:
        """The value of a SELECT of one function, which runs and commits in a single round trip.

        `sql` has `%s` for a parameter. Nothing precedes it, so the function must check the version and set
        `LOCK_TIMEOUT` itself. After any error but that timeout this gives None, and the function may or may
        not have committed. Find out in `write`, which replaces a broken connection, or raises.
        """
        import psycopg

        with self._worded():
            pool = self._pool()
            connection = pool.getconn()
            try:
                cursor = self._last_cursor  # a new one would look its adapters up and parse `sql` again
                if cursor is None or cursor.connection is not connection:
                    cursor = self._last_cursor = connection.cursor(binary=True)
                [(value,)] = cursor.execute(sql, parameters).fetchall()
                return value
            except psycopg.errors.LockNotAvailable:
                raise
            except psycopg.Error:
                return None
            finally:
                pool.putconn(connection)

    def exists(self) -> bool:
        """Whether the format's tables are there. This creates nothing."""
        with self._worded(), self._connect() as connection:
            return self._has_format(connection)

    def close(self) -> None:
        self._closed = True
        for pool in self._pools.get():
            pool.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        import psycopg

        with self._worded():
            pool = self._pool()
            connection, server_time = self._begin(pool, begin)
            try:
                with connection:  # which commits or rolls back, and leaves a pool's connection open
                    yield Transaction(connection, server_time)
            except psycopg.errors.ReadOnlySqlTransaction:
                connection.close()  # it leads to a standby, and a new one may lead to the primary
                raise
            finally:
                pool.putconn(connection)

    def _begin(self, pool: "ConnectionPool", begin: str) -> tuple["Connection[Any]", float]:
        """In one round trip. Nothing is done yet, so a connection that a restart broke is just replaced."""
        import psycopg

        query = (
            f"{begin}; SELECT (SELECT version FROM tramai_formats WHERE format = '{self._format}'), "
            "extract(epoch FROM clock_timestamp())"
        )
        give_up = time.monotonic() + _PATIENCE
        while True:
            connection = pool.getconn()
            try:
                cursor = connection.execute(query)
                while cursor.nextset():
                    pass
                [(version, server_time)] = cursor.fetchall()
                self._check_version(version)  # a newer release may have upgraded it meanwhile
                return connection, float(server_time)
            except BaseException as error:
                is_stale = connection.broken and isinstance(error, psycopg.Error)
                connection.close()
                pool.putconn(connection)
                if not is_stale or time.monotonic() > give_up:
                    raise

    def _pool(self) -> "ConnectionPool":
        if self._closed:
            raise self._error("it was closed", "Open it again, or close it later.")
        if self._last_timeout.is_shared():
            raise self._error("the request ahead of this one got no connection in time", _OTHER_FIX)
        if (pools := self._pools.get()) and not pools[0].closed:
            return pools[0]
        from psycopg_pool import ConnectionPool

        if not self._is_set_up:
            self._set_up()
        with STATE_LOCK:
            if not pools:
                pools.append(
                    ConnectionPool(
                        kwargs=self._connection_options(),
                        min_size=0,
                        max_size=_MOST_CONNECTIONS,
                        timeout=_PATIENCE,
                        reconnect_timeout=_PATIENCE,
                        num_workers=1,
                        name="tramai",
                        open=False,
                    )
                )
                weakref.finalize(self, _close_unless_inherited, pools[0], Origin())
        pools[0].open()
        return pools[0]

    def _set_up(self) -> None:
        """On a connection of its own, as a pool would hide why it cannot connect."""
        with self._connect() as connection:
            if not self._has_format(connection):
                connection.execute(f"{self._begin_writing}; SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
                connection.execute(_FORMATS)
                insert = "INSERT INTO tramai_formats VALUES (%s, %s) ON CONFLICT DO NOTHING"
                if connection.execute(insert, (self._format, self._version)).rowcount:
                    for statement in self._schema:
                        connection.execute(statement)
        self._is_set_up = True

    def _has_format(self, connection: "Connection[Any]") -> bool:
        if connection.execute("SELECT to_regclass('tramai_formats')").fetchone() == (None,):
            return False
        query = "SELECT version FROM tramai_formats WHERE format = %s"
        if row := connection.execute(query, (self._format,)).fetchone():
            self._check_version(row[0])
        return row is not None

    def _check_version(self, found: int | None) -> None:
        if found != self._version:
            newer = found is not None and found > self._version
            raise self._error(
                f"it has {'the newer ' if newer else ''}version {found}, and this release reads version "
                f"{self._version}",
                f"{'Upgrade tramai' if newer else 'Use the release that wrote it'}, or choose another URL.",
            )

    def _connect(self) -> "Connection[Any]":
        import psycopg

        return psycopg.connect(**self._connection_options())

    def _connection_options(self) -> dict[str, Any]:
        # Nothing is prepared or set for a session, so that a pooler may hand each transaction on.
        # Without an encoding, a database in SQL_ASCII would give bytes for text.
        ours = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}
        return {**_DEFAULTS, **self._settings, **ours}

    @contextmanager
    def _worded(self) -> Iterator[None]:
        import psycopg
        from psycopg_pool import PoolTimeout

        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, PoolTimeout | psycopg.errors.ConnectionTimeout):
                self._last_timeout.note()
            cause = masked(_first_line(error), [str(self._settings.get("password", ""))])
            raise self._error(cause, _FIXES.get((error.sqlstate or "")[:2], _OTHER_FIX)) from None

    def _error(self, cause: object, fix: str) -> StoreError:
        return StoreError(f"Cannot use the {self._format} in {self.place}: {cause}. {fix}")


def _settings(url: object) -> dict[str, Any]:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    # The URL may hold a password, so neither it nor the parser's words are quoted.
    rule = 'url must be a PostgreSQL URL, such as "postgresql://user:password@host/database"'
    if not isinstance(url, str) or not url.strip():
        raise ConfigurationError(f"{rule}, not {'an empty text' if isinstance(url, str) else type(url)}.")
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        settings = None
    # An unescaped @ or / in a password would put a part of it in the host or the port.
    if settings is None or any("@" in str(settings.get(key, "")) for key in ("host", "port", "dbname")):
        raise ConfigurationError(
            f"{rule}. Leave out a driver's name, as in +psycopg, and percent-encode @, / and % in a password."
        )
    return settings


def _first_line(error: "Error") -> str:
    """Later lines may quote a row, which is a user's data."""
    return str(error).partition("\n")[0].rstrip(".")


def _close_unless_inherited(pool: "ConnectionPool", origin: Origin) -> None:
    if origin.is_here:
        pool.close()
