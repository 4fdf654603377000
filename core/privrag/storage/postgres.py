"""The PostgreSQL engine, on psycopg 3 and its pool."""

import os
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias
from weakref import WeakSet

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from privrag.errors import InvalidValueError, StorageError
from privrag.storage.database import Database, Row, Transaction
from privrag.storage.postgres_connection import Connection, numbered

_POOL_SIZE = 8
_WAIT_SECONDS = 30


_Pool: TypeAlias = ConnectionPool[Connection]
_inherited: list[_Pool] = []
"""Pools from before a fork. Closing or collecting them would end the parent's connections."""


def _begin(connection: Connection) -> list[Row]:
    """Whatever the server's default, a read after a lock must see the last holder's commit."""
    return connection.run("BEGIN ISOLATION LEVEL READ COMMITTED")


def _settings(url: str) -> dict[str, Any]:
    """Refuse a URL whose password could spill into a field that error messages quote."""
    with suppress(psycopg.Error, ValueError):
        settings = conninfo_to_dict(url)
        stray_at = re.search(r"://[^/@]*[/@].*@", url, re.DOTALL)
        if not stray_at and re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
            return settings
    raise InvalidValueError(
        "the PostgreSQL URL is malformed: write postgresql://user:password@host:port/database, "
        "and percent-encode any of @ / ? % in the user and the password"
    )


class _Transaction(Transaction):
    postgres = True

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        return self._connection.run(sql, parameters)

    def stream(self, sql: str, parameters: Sequence[object]) -> Generator[Row, None, None]:
        cursor = self._connection.cursor(binary=True)
        yield from cursor.stream(numbered(sql), parameters)

    def lock(self, name: bytes, *, shared: bool = False) -> None:
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        self.run(f"SELECT {function}(?1::bigint)", [int.from_bytes(name[-8:], signed=True)])


class PostgreSQL(Database):
    """Keeps two pools, so that writes and long reads never hold up the short reads."""

    postgres = True

    def __init__(self, url: str) -> None:
        settings = _settings(url)
        self._options: dict[str, Any] = {
            "connect_timeout": 10,
            **settings,
            "autocommit": True,
            "cursor_factory": psycopg.RawCursor,
        }
        self._pools: dict[bool, _Pool] = {}
        self._connections: WeakSet[Connection] = WeakSet()
        self._starting = threading.Lock()
        try:
            # A pool would retry in silence until it timed out, so report a bad URL from here.
            with psycopg.connect(**self._options) as connection:
                info = connection.info
                host, port = settings.get("host", info.host), settings.get("port", info.port)
                # Nothing here may be the server's to choose, or it could shed its checkpoints.
                schemas = re.findall(r"search_path=(\S+)", info.options)
                self.location = f"postgresql://{host}:{port}/{info.dbname}/{','.join(schemas)}"
        except psycopg.Error as error:
            raise self._failure(error) from None

    def _failure(self, error: psycopg.Error) -> StorageError:
        return StorageError(f"PostgreSQL: {str(error).partition(chr(10))[0]}")

    def _pool(self, slow: bool) -> _Pool:
        if slow not in self._pools:
            with self._starting:
                if slow not in self._pools:
                    self._pools[slow] = ConnectionPool(
                        connection_class=Connection,
                        kwargs=self._options,
                        min_size=1,
                        max_size=_POOL_SIZE,
                        timeout=_WAIT_SECONDS,
                        reconnect_timeout=4,
                        num_workers=1,
                        configure=self._connections.add,
                        open=True,
                    )
        return self._pools[slow]

    def _start(
        self, pool: _Pool, first: Callable[[Connection], list[Row]]
    ) -> tuple[Connection, list[Row]]:
        """Run a first statement, passing over connections that died while they were idle."""
        retries = _POOL_SIZE
        while True:
            connection = pool.getconn()
            try:
                return connection, first(connection)
            except BaseException:
                dead = connection.broken
                pool.putconn(connection)
                retries -= 1
                if not dead or retries < 0:
                    raise

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        pool = self._pool(slow=False)
        try:
            connection, rows = self._start(pool, lambda first: first.read(sql, parameters))
        except psycopg.Error as error:
            raise self._failure(error) from None
        pool.putconn(connection)
        return rows

    def stream(self, sql: str, parameters: Sequence[object]) -> Generator[Row, None, None]:
        with self.transaction() as transaction:
            yield from transaction.stream(sql, parameters)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        pool = self._pool(slow=True)
        try:
            connection, _ = self._start(pool, _begin)
            try:
                yield _Transaction(connection)
                connection.commit()
            finally:
                try:
                    if not connection.broken:
                        connection.rollback()
                finally:
                    pool.putconn(connection)
        except psycopg.Error as error:
            raise self._failure(error) from None

    def table_names(self) -> set[str]:
        rows = self.run("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        return {name for (name,) in rows}

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()

    def after_fork_in_child(self) -> None:
        _inherited.extend(self._pools.values())
        # Let go of the sockets in silence. Held open, they would keep a dead parent's locks alive.
        with open(os.devnull) as nothing:
            for connection in self._connections:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._pools, self._connections = {}, WeakSet()
