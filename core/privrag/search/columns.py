"""Evaluate a filter on all rows at once, over columns that are built at first use."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from math import inf, nan
from typing import Any, TypeAlias

import numpy as np

from privrag.search.filters import COMPARISONS, MISSING, Check, Condition, checks_in, value_of
from privrag.search.shortlist import Mask, Rows

Record: TypeAlias = Sequence[Any]
"""A chunk's id, text and metadata."""
Scan: TypeAlias = Callable[[], Iterable[tuple[Rows, list[Record]]]]
"""Goes through every live row, some at a time."""

_COLUMNS_KEPT = 64
_VERDICTS_KEPT = 16
_EPOCH = datetime(1970, 1, 1)


def _on_a_line(value: object) -> tuple[int, float]:
    """Which values this one is ordered among, and a float that never contradicts that order."""
    if isinstance(value, int | float):
        return 1, float(value) if abs(
            value
        ) < 1e308 or value != value else inf if value > 0 else -inf
    if isinstance(value, datetime):
        offset = value.utcoffset()
        since = value.replace(tzinfo=None) - _EPOCH
        return (
            (2, since.total_seconds()) if offset is None else (3, (since - offset).total_seconds())
        )
    if isinstance(value, date):
        return 4, value.toordinal()
    return 0, nan


class _Column:
    """One key's distinct values, and for each row the number of its value."""

    def __init__(self, size: int) -> None:
        self._codes = np.zeros(size, np.int32)
        self._values: list[Any] = [MISSING]
        self._code_of: dict[Any, int] = {MISSING: 0}
        self._line = np.empty((0, 2))
        self._verdicts: dict[tuple[str, str], Mask] = {}
        self._value_bytes = 0

    @property
    def distinct(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes + self._value_bytes

    def _code(self, value: Any) -> int:
        try:
            code = self._code_of.setdefault(value, len(self._values))
        except TypeError:
            code = self._code_of.setdefault((MISSING, repr(value)), len(self._values))
        if code == len(self._values):
            self._values.append(value)
            self._value_bytes += sys.getsizeof(value) + 100
        return code

    def put(self, rows: Rows, values: list[Any], size: int) -> None:
        if size > len(self._codes):
            self._codes = np.concatenate([self._codes, np.zeros(size + 64, np.int32)])
        self._codes[rows] = [self._code(value) for value in values]

    def mask(self, test: Check, size: int) -> Mask:
        codes = self._codes[:size]
        wanted = self._codes_of(test.operand) if test.operator == "$in" else None
        if wanted is None:
            return self._verdict(test).take(codes)
        if len(wanted) == 1:
            return np.equal(codes, wanted[0])
        verdict = np.zeros(len(self._values), np.bool_)
        verdict[wanted] = True
        return verdict.take(codes)

    def _codes_of(self, values: list[Any]) -> list[int] | None:
        try:
            return [self._code_of[value] for value in values if value in self._code_of]
        except TypeError:
            return None

    def _verdict(self, test: Check) -> Mask:
        """Whether the test holds, for each distinct value."""
        check = test.checker()
        kind, point = _on_a_line(test.operand)
        if kind and test.operator in COMPARISONS:
            if new := self._values[len(self._line) :]:
                self._line = np.concatenate([self._line, [_on_a_line(value) for value in new]])
            kinds, points = self._line.T
            verdict: Mask = (kinds == kind) & COMPARISONS[test.operator](points, point)
            for code in np.flatnonzero((points == point) | (kinds == 0)).tolist():
                verdict[code] = check(self._values[code])
            return verdict
        name = (test.operator, repr(test.operand))
        verdict = self._verdicts.pop(name, np.empty(0, np.bool_))
        if new := self._values[len(verdict) :]:
            verdict = np.concatenate([verdict, np.fromiter(map(check, new), np.bool_, len(new))])
        self._verdicts[name] = verdict
        if len(self._verdicts) > _VERDICTS_KEPT:
            del self._verdicts[next(iter(self._verdicts))]
        return verdict


class Columns:
    def __init__(self) -> None:
        self._columns: dict[str, _Column] = {}
        self._lock = threading.Lock()
        self.nbytes = 0

    def __bool__(self) -> bool:
        return bool(self._columns)

    def _fill(
        self, columns: dict[str, _Column], rows: Rows, records: list[Record], size: int
    ) -> None:
        for key, column in columns.items():
            column.put(rows, [value_of(key, record[0], record[2]) for record in records], size)

    def _keep(self, columns: Iterable[tuple[str, _Column]]) -> None:
        self._columns = dict(columns)
        self.nbytes = sum(column.nbytes for column in self._columns.values())

    def put(self, rows: Rows, records: list[Record], size: int) -> None:
        self._fill(self._columns, rows, records, size)
        # A column never forgets a value, so start afresh when most belong to removed rows.
        self._keep(item for item in self._columns.items() if item[1].distinct < 2 * size + 1024)

    def mask(self, condition: Condition, size: int, scan: Scan) -> Mask:
        """Which rows match. The answer for a free row means nothing."""
        keys = {test.key for test in checks_in(condition)}
        with self._lock:
            columns = self._columns
            if new := {key: _Column(size) for key in keys if key not in columns}:
                for rows, records in scan():
                    self._fill(new, rows, records, size)
                columns = columns | new
                self._keep(list(columns.items())[-_COLUMNS_KEPT:])
            return _evaluate(condition, columns, size)


def _evaluate(condition: Condition, columns: dict[str, _Column], size: int) -> Mask:
    if isinstance(condition, Check):
        return columns[condition.key].mask(condition, size)
    every = condition.operator == "$and"
    mask = np.full(size, every)
    for part in condition.parts:
        combine = np.logical_and if every else np.logical_or
        combine(mask, _evaluate(part, columns, size), out=mask)
    return ~mask if condition.operator == "$not" else mask
