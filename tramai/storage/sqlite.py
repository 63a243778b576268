"""One stored format in a SQLite file, which other formats and the user's own tables may share."""

import os
import re
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tramai.core.errors import ConfigurationError, StoreError
from tramai.storage.sqlite_connection import ForkSafeConnection
from tramai.storage.timeouts import LastTimeout

if TYPE_CHECKING:
    from sqlite3 import Connection

_SMALLEST_FILE = 512  # bytes: one page of the least size
_CHECKPOINT_POLL = 0.02
_WAL_POLL = 0.005
_SERVER_URL = re.compile(r"(postgres(ql)?|mysql|rediss?)(\+\w+)?://")
_DAMAGED = "Restore it from a backup, move it away, or choose another path."
_BUSY = "Another connection keeps it locked. End that one's transaction, or try again."
_FIXES = {
    "SQLITE_NOTADB": _DAMAGED,
    "SQLITE_CORRUPT": _DAMAGED,
    "SQLITE_BUSY": _BUSY,
    "SQLITE_FULL": "Free some space on its disk.",
    "SQLITE_ERROR": "If other software made or changed tables of these names, choose another path.",
}
_OTHER_FIX = "Check that it is a file on a local disk, and that this process may write to it and its folder."


class Database:
    """Safe across threads, processes and forks. Transactions block; do not nest them or fork inside one.

    `schema` has the statements that create the format's tables, whose names start with `tramai_`. They run
    once. With `synchronous="FULL"` a commit survives a power cut; with "NORMAL", only a crash.
    A `private` file is its owner's alone to read.

    `upgrades` has, for each older version that can still be read, the statements that bring it up to date.
    The first write runs them. Inside a transaction, `stored_version` is the version that it sees.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        format: str,
        version: int,
        schema: Sequence[str],
        upgrades: Mapping[int, Sequence[str]] | None = None,
        synchronous: Literal["NORMAL", "FULL"] = "FULL",
        busy_timeout: float = 30.0,
        private: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise ConfigurationError(f'path must name a file, such as "tramai.db", not {path!r}.')
        self.path = Path(os.path.expanduser(path)).absolute()
        if _SERVER_URL.match(str(path)) and not self.path.exists():  # the first release made such files
            raise ConfigurationError(
                'path must name a SQLite file, such as "tramai.db", but it is the URL of a server. '
                "Use a store for that server, such as PostgresRunStore or RedisChatMemory."
            )
        self._format, self._version, self._schema = format, version, schema
        self._synchronous, self._busy_timeout = synchronous, busy_timeout
        self._upgrades, self.stored_version = upgrades or {}, version
        self._closed, self._private = False, private
        self._last_timeout = LastTimeout(busy_timeout)
        self._shared = ForkSafeConnection()
        weakref.finalize(self, self._shared.disconnect, wait=False)
        with self.read():
            pass

    def read(self) -> AbstractContextManager["Connection"]:
        """A snapshot, which no other process's writer holds up."""
        return self._transaction(writes=False)

    def write(self) -> AbstractContextManager["Connection"]:
        """The only writer. It commits if the block ends normally, and else leaves no trace."""
        return self._transaction(writes=True)

    def empty_log(self, timeout: float) -> bool:
        """Drop the old text that the log keeps. False if a reader still needs it after `timeout` seconds."""
        give_up = time.monotonic() + timeout
        while True:
            with self.read() as connection:
                connection.commit()  # a checkpoint cannot run inside a transaction
                connection.execute("PRAGMA busy_timeout = 100")  # it holds up every writer while it waits
                try:
                    [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {int(self._busy_timeout * 1000)}")
            if not busy or time.monotonic() > give_up:
                return not busy
            time.sleep(_CHECKPOINT_POLL)

    def close(self) -> None:
        self._closed = True
        self._shared.disconnect()

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator["Connection"]:
        import sqlite3

        shared, is_alone = self._shared, False
        if self._last_timeout.is_shared() or not shared.lock.acquire(timeout=self._busy_timeout):
            raise self._error("database is locked", _BUSY)
        try:
            if self._last_timeout.is_shared():  # the thread that had the lock has just given up
                raise self._error("database is locked", _BUSY)
            if self._closed:
                raise self._error("it was closed", "Open it again, or close it later.")
            if shared.connection is None:
                try:
                    shared.connection = self._open()
                except sqlite3.OperationalError as error:
                    is_alone = error.sqlite_errorname.startswith("SQLITE_IOERR_SHM")
                    if not is_alone or (alone := self._open_alone()) is None:
                        raise
                    shared.connection = alone
            with shared.connection as connection:
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                self._read_version(connection)  # a newer release may have upgraded it meanwhile
                if writes and self.stored_version != self._version:
                    self._upgrade(connection)
                yield connection
        except sqlite3.Error as error:
            kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            if writes and kind == "SQLITE_BUSY":  # inside a read, SQLite does not wait
                self._last_timeout.note()
            raise self._error(error, _FIXES.get(kind, _OTHER_FIX)) from error
        finally:
            try:
                if is_alone:
                    shared.disconnect()
            finally:
                shared.lock.release()

    def _open(self) -> "Connection":
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self._private:
                with suppress(FileExistsError):  # to open and close one in use would drop SQLite's locks
                    self.path.touch(0o600, exist_ok=False)
            size = self.path.stat().st_size if self.path.is_file() else 0
        except OSError as error:
            raise self._error(error, _OTHER_FIX) from error
        if 0 < size < _SMALLEST_FILE:  # SQLite takes some of these for empty, and overwrites them
            raise self._error("file is not a database", _DAMAGED)
        if size and os.path.exists(f"{self.path}-wal"):
            # Closing a writable connection would merge a crashed writer's log into a file that we refuse.
            with closing(self._connect("ro")) as reader:
                self._has_format(reader)
        connection = self._connect("rwc")
        try:
            connection.execute(f"PRAGMA synchronous = {self._synchronous}")
            if not self._has_format(connection):
                self._create(connection)
            self._use_wal(connection)
            for ending in ("", "-wal", "-shm") if self._private else ():
                with suppress(OSError):  # it is not there, or is another user's to decide on
                    os.chmod(f"{self.path}{ending}", 0o600)
        except BaseException:
            connection.close()
            raise
        return connection

    def _open_alone(self) -> "Connection | None":
        """For one transaction on a full disk, which has no room for the file that connections share.

        SQLite needs none for a connection that locks all others out. `None` if the format is not there yet.
        """
        import sqlite3

        give_up = time.monotonic() + self._busy_timeout
        while True:
            with ExitStack() as stack:
                connection = stack.enter_context(closing(self._connect("rw")))
                try:
                    # It keeps every lock that it gets, so two that waited would wait for each other.
                    connection.execute("PRAGMA busy_timeout = 0")
                    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                    if not self._has_format(connection):
                        return None
                    connection.execute(f"PRAGMA synchronous = {self._synchronous}")
                    stack.pop_all()
                    return connection
                except sqlite3.OperationalError as error:
                    if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up:
                        raise
            time.sleep(_WAL_POLL)

    def _connect(self, mode: str) -> "Connection":
        import sqlite3

        uri = f"{self.path.as_uri()}?mode={mode}"
        return sqlite3.connect(
            uri, uri=True, timeout=self._busy_timeout, isolation_level=None, check_same_thread=False
        )

    def _has_format(self, connection: "Connection") -> bool:
        tables = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'tramai_formats'").fetchall()
        return bool(tables) and self._read_version(connection)

    def _read_version(self, connection: "Connection") -> bool:
        """False if the file has other formats only."""
        query = "SELECT version FROM tramai_formats WHERE format = ?"
        rows = connection.execute(query, (self._format,)).fetchall()
        self.stored_version = found = rows[0][0] if rows else self._version
        if found != self._version and found not in self._upgrades:
            newer = isinstance(found, int) and found > self._version
            raise self._error(
                f"it has {'the newer ' if newer else ''}version {found!r}, and this release reads version "
                f"{self._version}",
                f"{'Upgrade tramai' if newer else 'Use the release that wrote it'}, or choose another path.",
            )
        return bool(rows)

    def _upgrade(self, connection: "Connection") -> None:
        for statement in self._upgrades[self.stored_version]:
            connection.execute(statement)
        update = "UPDATE tramai_formats SET version = ? WHERE format = ?"
        connection.execute(update, (self._version, self._format))

    def _create(self, connection: "Connection") -> None:
        # This reads the whole file, so it is done only before moving in. Later damage shows on use.
        if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise self._error("the file is damaged", _DAMAGED)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._has_format(connection):  # another process was faster
                return
            connection.execute(
                "CREATE TABLE IF NOT EXISTS tramai_formats (format TEXT PRIMARY KEY, version INT NOT NULL)"
            )
            for statement in self._schema:
                connection.execute(statement)
            connection.execute("INSERT INTO tramai_formats VALUES (?, ?)", (self._format, self._version))

    def _use_wal(self, connection: "Connection") -> None:
        import sqlite3

        give_up = time.monotonic() + self._busy_timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:  # this switch does not honour the busy timeout
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up:
                    raise
                time.sleep(_WAL_POLL)

    def _error(self, cause: object, fix: str) -> StoreError:
        return StoreError(f"Cannot use the {self._format} in {self.path}: {cause}. {fix}")
