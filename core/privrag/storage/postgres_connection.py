"""A psycopg connection with a quick way to run the reads that every request makes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import psycopg
from psycopg import abc, generators
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from privrag.storage.database import Row

_TYPES = {bytes: psycopg.postgres.types["bytea"].oid, int: psycopg.postgres.types["int8"].oid}
_PREPARED_AT_MOST = 32
_numbers = count()
"""A name is never used twice, as an interrupted call may have left it prepared."""


def numbered(sql: str) -> bytes:
    return sql.replace("?", "$").encode()


class Connection(psycopg.Connection[Row]):
    """One thread uses it at a time."""

    @cached_property
    def _statements(self) -> dict[str, tuple[bytes, abc.Transformer]]:
        return {}

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        cursor = self.execute(numbered(sql), parameters, binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def read(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        """`run` for bytes and integers, without a cursor, which costs more than a short read."""
        if sql not in self._statements:
            if len(self._statements) >= _PREPARED_AT_MOST:
                return self.run(sql, parameters)
            self._prepare(sql, [_TYPES[type(value)] for value in parameters])
        name, transformer = self._statements[sql]
        values = transformer.dump_sequence(parameters, ())
        self.pgconn.send_query_prepared(name, values, transformer.formats, Format.BINARY)
        result = self._result()
        transformer.set_pgresult(result)
        rows = transformer.load_rows(0, result.ntuples, tuple)
        result.clear()  # it may hold pages
        return rows

    def _prepare(self, sql: str, types: list[int]) -> None:
        name, transformer = b"privrag_%d" % next(_numbers), Transformer(self)
        transformer.set_dumper_types(types, Format.BINARY)
        self.pgconn.send_prepare(name, numbered(sql), types)
        self._result()
        self._statements[sql] = name, transformer

    def _result(self) -> PGresult:
        result: PGresult = self.wait(generators.execute(self.pgconn))[0]
        if result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
            raise error_from_result(result)
        return result
