"""A PostgreSQL table with a pgvector column, through SQLAlchemy."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import JSONB

from privrag.outside import OutsideStore, equal_values, is_portable, passing_booleans
from privrag.results import Chunk
from privrag.search.filters import Check

Clause: TypeAlias = sql.ColumnElement[Any]

_COSINE = "<=>"
_COMPARISONS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}


def _jsonb(value: object) -> Clause:
    return sql.cast(sql.cast(json.dumps(value), sql.Text), JSONB)


def _column(name: str) -> Clause:
    return sql.column(sql.quoted_name(name, quote=True))


def _member(value: Clause, key: str) -> Clause:
    return value.op("->", return_type=JSONB)(sql.cast(key, sql.Text))


def _test(check: Check, value: Clause) -> Clause | None:
    """True of just the JSON values that pass the check. None if SQL cannot say that."""

    def among(values: Sequence[object]) -> Clause:
        return _jsonb(values).bool_op("@>")(sql.func.jsonb_build_array(value))

    operator, operand = check.operator, check.operand
    kind = sql.func.jsonb_typeof(value)
    if (values := equal_values(check)) is not None:
        return among([*values, *passing_booleans(check)])
    if operator == "$exists":
        return value.is_not(None)
    if not is_portable(operand):
        return None
    if not isinstance(operand, str):
        if operator not in _COMPARISONS:
            return None
        compared = value.bool_op(_COMPARISONS[operator])(_jsonb(operand))
        return ((kind == "number") & compared) | among(passing_booleans(check))
    text = sql.cast(value.op("#>>")(sql.text("'{}'")), sql.Text).collate("C")
    given = sql.cast(operand, sql.Text)
    if operator in _COMPARISONS:
        return (kind == "string") & text.bool_op(_COMPARISONS[operator])(given)
    if operator == "$like" and not operand.endswith("\\"):
        return (kind == "string") & text.like(given)
    if operator in ("$substring", "$contains"):
        inside = (kind == "string") & (sql.func.strpos(text, given) > 0)
        return inside if operator == "$substring" else inside | sql.func.jsonb_exists(value, given)
    return None


class Table(OutsideStore[Clause]):
    def __init__(
        self,
        table: sql.FromClause,
        names: tuple[str, str, str, str | None],
        operator: str,
        metadata_columns: Sequence[str] = (),
    ) -> None:
        """`names` are the columns of the id, the text, the vector and the JSON metadata."""
        id_, content, self._vector = map(_column, names[:3])
        self._id = sql.cast(id_, sql.Text)
        self._json = sql.cast(_column(names[3]), JSONB) if names[3] else _jsonb({})
        self._columns = {key: _column(key) for key in metadata_columns}
        self._operator = operator
        fields = [self._id, content, sql.cast(self._vector, sql.Text), self._json]
        fields += self._columns.values()
        labelled = [field.label(f"privrag_{place}") for place, field in enumerate(fields)]
        self._rows = sql.select(*labelled).select_from(table).where(self._vector.is_not(None))

    @abstractmethod
    def _run(self, work: Callable[[sql.Connection], Any]) -> Any:
        """Do the work in a transaction, and roll it back."""

    def candidates(self, vector: list[float], n: int, clause: Clause | None) -> list[Chunk]:
        query = sql.text("CAST(CAST(:query AS text) AS vector)").bindparams(query=str(vector))
        select = self._rows if clause is None else self._rows.where(clause)
        select = select.order_by(self._vector.op(self._operator)(query)).limit(n)

        def work(connection: sql.Connection) -> Sequence[Any]:
            rows = connection.execute(select).all()
            if len(rows) == n:
                return rows
            # A vector index stops after a fixed number of rows, and filters only those. Adding
            # zero to the distance keeps it from being used.
            distance = self._vector.op(self._operator)(query).self_group() + sql.text("0")
            return connection.execute(select.order_by(None).order_by(distance)).all()

        return list(map(self._chunk, self._run(work)))

    def _chunk(self, row: Any) -> Chunk:
        id_, text, vector, metadata, *values = row
        metadata = (metadata or {}) | dict(zip(self._columns, values, strict=True))
        return Chunk(id_, text or "", metadata, np.array(json.loads(vector), "f"))

    def ranks_by_cosine(self) -> bool:
        return self._operator == _COSINE

    def dimension(self) -> int | None:
        row = self._run(lambda connection: connection.execute(self._rows.limit(1)).first())
        return None if row is None else len(self._chunk(row).vector)

    def clause(self, check: Check, negated: bool) -> Clause | None:
        value = self._value(check.key)
        test = None if value is None else _test(check, value)
        return test.is_not(sql.true()) if negated and test is not None else test

    def _value(self, key: str) -> Clause | None:
        """The key's value as JSON, or NULL where it is missing."""
        if key == "$id":
            return sql.func.to_jsonb(self._id)
        if (column := self._columns.get(key)) is not None:
            # JSON has these as strings, but in metadata they equal no string.
            typed = sql.cast(sql.func.pg_typeof(column), sql.Text).regexp_match(
                "^(date|time|interval|uuid|bytea)"
            )
            value = sql.func.coalesce(sql.func.to_jsonb(column), _jsonb(None))
            return sql.case((typed, _jsonb({})), else_=value)
        path = key.split(".")
        if not is_portable(key) or path[0] in self._columns:
            return None
        flat = _member(self._json, key)
        return (
            flat if len(path) == 1 else sql.func.coalesce(flat, reduce(_member, path, self._json))
        )

    def join(self, operator: str, clauses: list[Clause]) -> Clause:
        return sql.and_(*clauses) if operator == "$and" else sql.or_(*clauses)
