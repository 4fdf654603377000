"""The embedded engine."""

import fcntl
import os
import sqlite3
import stat
import threading
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from privrag.errors import FormatError, NotFoundError, PrivRAGError, StorageError
from privrag.storage.database import Database, Row, Transaction

_APPLICATION_ID = int.from_bytes(b"pRAG")
_BUSY_MILLISECONDS = 30_000
_WRITING = bytes(16)
_creating = threading.Lock()
_ERRORS = (sqlite3.Error, UnicodeDecodeError)  # a damaged schema garbles the message


class _Transaction(Transaction):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Sequence[object]) -> Generator[Row, None, None]:
        cursor = self._connection.execute(sql, parameters)
        try:
            yield from cursor
        finally:
            cursor.close()

    def lock(self, name: bytes, *, shared: bool = False) -> None:
        """SQLite has one writer at a time, so the transaction holds every lock already."""


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        uri,
        timeout=_BUSY_MILLISECONDS / 1000,
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.text_factory = bytes
    connection.execute("PRAGMA secure_delete = ON")
    return connection


class _Engine(Database):
    """What a file and a database in memory have in common."""

    @abstractmethod
    def _borrow(self) -> sqlite3.Connection: ...

    @abstractmethod
    def _give_back(self, connection: sqlite3.Connection) -> None: ...

    def _failure(self, error: Exception) -> PrivRAGError:
        where = self.location or ":memory:"
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            return FormatError(f"{where} is not a privrag database")
        return StorageError(f"{where}: {error}")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._borrow()
            try:
                yield connection
            finally:
                self._give_back(connection)
        except _ERRORS as error:
            raise self._failure(error) from error

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        # Every search comes through here, and `_connection` would double the cost.
        try:
            connection = self._borrow()
            try:
                return connection.execute(sql, parameters).fetchall()
            finally:
                self._give_back(connection)
        except _ERRORS as error:
            raise self._failure(error) from error

    def stream(self, sql: str, parameters: Sequence[object]) -> Generator[Row, None, None]:
        with self._connection() as connection:
            yield from _Transaction(connection).stream(sql, parameters)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._connection() as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
                yield _Transaction(connection)
                connection.commit()
            finally:
                connection.rollback()

    def table_names(self) -> set[str]:
        rows = self.run("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name.decode(errors="replace") for (name,) in rows}


class MemorySQLite(_Engine):
    """One connection, which threads take turns to use."""

    location = None

    def __init__(self) -> None:
        self._only = _connect(":memory:")
        self._turn = threading.RLock()

    def _borrow(self) -> sqlite3.Connection:
        self._turn.acquire()
        return self._only

    def _give_back(self, connection: sqlite3.Connection) -> None:
        self._turn.release()

    def close(self) -> None:
        self._only.close()


class SQLite(_Engine):
    """A file in WAL mode. With `durable=False`, a power cut may undo the latest commits.

    With `stamped`, writers keep a stamp in the lock file, which is quicker to read than any row.
    """

    location: str
    needs_tidying = True

    def __init__(
        self, path: str, *, create: bool, durable: bool = True, stamped: bool = False
    ) -> None:
        self.location = os.path.abspath(path)  # unresolved, so a link cannot shed checkpoints
        self._path = os.path.realpath(path)
        self._durable, self._stamped = durable, stamped
        self._idle: list[sqlite3.Connection] = []
        try:
            if create:
                self._create_file()
            self._inode = self._identify()
            self._claim(create)
        except BaseException:
            self.close()
            raise

    def _create_file(self) -> None:
        # Closing any descriptor drops the process's POSIX locks on a file, so this must not open
        # a file that exists, nor let another thread connect before the new one is closed.
        try:
            with _creating:
                Path(self._path).touch(0o600, exist_ok=False)
        except FileExistsError:
            pass
        except OSError as error:
            raise StorageError(f"cannot create {self._path}: {error.strerror}") from error

    def _identify(self) -> int:
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(self._path)).st_mode):
                return status.st_ino
        raise NotFoundError(f"there is no database file at {self._path}")

    def _claim(self, create: bool) -> None:
        """Make sure that the file is ours, and change nothing in one that is not."""
        ((application, tables),) = self.run(
            "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        occupied = application or tables or os.path.getsize(self._path) == 1  # which SQLite misses
        if application != _APPLICATION_ID and (occupied or not create):
            raise FormatError(f"{self._path} is not a privrag database")
        if self.run("PRAGMA journal_mode") != [(b"wal",)] or not application:
            with self._queue(), self._connection() as connection:
                connection.execute(f"PRAGMA page_size = {16384 if self._durable else 4096}")
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute("PRAGMA journal_mode = WAL")

    def _borrow(self) -> sqlite3.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            connection = _connect(Path(self._path).as_uri() + "?mode=rw")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            connection.execute("PRAGMA cache_size = -512")  # KiB; pages are read only once
            connection.execute(f"PRAGMA journal_size_limit = {32 << 20}")
            return connection

    def _give_back(self, connection: sqlite3.Connection) -> None:
        self._idle.append(connection)

    @contextmanager
    def _locked(self, suffix: str, flags: int = fcntl.LOCK_EX) -> Iterator[int]:
        access = os.O_RDWR if self._stamped else os.O_RDONLY
        try:
            descriptor = os.open(self._path + suffix, access | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(f"cannot lock {self._path}: {error.strerror}") from error
        try:
            fcntl.flock(descriptor, flags)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def _queue(self) -> Iterator[None]:
        """Take turns to write. SQLite's own polling lets one busy writer starve the rest.

        The next writer waits holding the first lock, so the current one cannot cut back in.
        """
        with self._locked("-next") as next_in_line, self._locked("-lock") as lock:
            fcntl.flock(next_in_line, fcntl.LOCK_UN)
            if self._stamped:  # first, so that a writer that dies leaves no stamp standing
                os.pwrite(lock, _WRITING, 0)
            yield
            if self._stamped:
                os.pwrite(lock, os.urandom(len(_WRITING)), 0)

    def stamp(self) -> bytes | None:
        try:
            descriptor = os.open(self._path + "-lock", os.O_RDONLY)
            try:
                stamp = os.read(descriptor, len(_WRITING))
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return stamp if any(stamp) else None

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._queue(), super().transaction() as transaction:
            if self._identify() != self._inode:
                raise StorageError(f"{self._path} was replaced while open: open it again")
            yield transaction

    def scrub(self) -> bool:
        return self._checkpoint("TRUNCATE")

    def tidy(self) -> None:
        self._checkpoint("PASSIVE")

    def _checkpoint(self, mode: str) -> bool:
        """Move the write-ahead log into the file. It waits for nobody, but writers wait for it."""
        try:
            with (
                self._locked("-lock", fcntl.LOCK_EX | fcntl.LOCK_NB),
                self._connection() as connection,
            ):
                connection.execute("PRAGMA busy_timeout = 0")
                try:
                    busy, _, _ = connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
        except (BlockingIOError, StorageError):
            return False
        return not busy

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def before_fork(self) -> None:
        """A child that inherits a connection loses its commits, even those made on a new one."""
        self.close()
