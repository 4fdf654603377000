"""Evaluate a filter on all rows at once, over columns that are built at first use."""

import sys
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from privrag import codec
from privrag.search.arrays import Mask, Rows
from privrag.search.filters import COMPARISONS, ID, MISSING, Check, Condition, checks_in, value_of

Record: TypeAlias = Sequence[Any]
"""A chunk's id, text and metadata."""
Scan: TypeAlias = Callable[[], Iterable[tuple[Rows, list[Record]]]]
"""Goes through every live row, some at a time."""

_COLUMNS_KEPT = 64
_VERDICTS_KEPT = 16
_OPERAND_BYTES_KEPT = 1024
_SPARE_VALUES = 1024
_ENTRY_BYTES = 80
_NO_CODES: Rows = np.empty(0, np.int64)
_CONTAINERS = frozenset({list, tuple, set, frozenset, dict})


def _family(value: Any) -> object:
    """Values of one family are in a total order, and compare with no others. None: with none."""
    kind = type(value)
    if kind in (str, bytes, date, timedelta):
        return kind
    if kind in (int, float, bool):
        return float if value == value else None
    if kind is Decimal:
        return None if value.is_nan() else float
    return (kind, value.utcoffset() is None) if kind in (datetime, time) else None


def _is_simple(value: Any) -> bool:
    """Whether a dict look-up finds exactly the values that equal this one."""
    return not value.is_nan() if type(value) is Decimal else type(value) not in _CONTAINERS


class _Members:
    """Which of a column's values hold each item, as long as those values are lists or the like."""

    def __init__(self) -> None:
        self.codes: dict[Any, list[int]] = {}
        self.nbytes = 0
        self._seen = 0

    def cover(self, values: list[Any]) -> bool:
        """False if there is a string or a dict, which contain things in other ways."""
        for code in range(self._seen, len(values)):
            kind = type(values[code])
            if kind in (str, bytes, dict):
                return False
            for item in filter(_is_simple, values[code]) if kind in _CONTAINERS else ():
                holders = self.codes.setdefault(item, [])
                self.nbytes += 24 if holders else 160
                holders.append(code)
            self._seen = code + 1
        return True


class _Column:
    """One key's distinct values, and for each row the code of its value: its place among them."""

    def __init__(self, size: int) -> None:
        self._codes = np.zeros(size, np.int32)
        self._values: list[Any] = [MISSING]
        self._code_of: dict[Any, int] = {MISSING: 0}
        self._value_bytes = 0
        self._orders: dict[object, tuple[int, Rows]] = {}
        """For a family: how many values have been looked at, and its codes among them, sorted."""
        self._members = _Members()
        self._verdicts: dict[tuple[str, bytes], Mask] = {}

    @property
    def distinct(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        derived = (8 * len(self._orders) + len(self._verdicts)) * len(self._values)
        return self._codes.nbytes + self._value_bytes + self._members.nbytes + derived

    def _code(self, value: Any) -> int:
        try:
            code, packed = self._code_of.setdefault(value, len(self._values)), b""
        except TypeError:
            packed = codec.pack(value)
            code = self._code_of.setdefault((MISSING, packed), len(self._values))
        if code == len(self._values):
            self._values.append(value)
            inside = 100 + 8 * len(packed) if packed else 0
            self._value_bytes += _ENTRY_BYTES + sys.getsizeof(value) + inside
        return code

    def put(self, rows: Rows, values: list[Any], size: int) -> None:
        if (lacking := size - len(self._codes)) > 0:
            self._codes = np.concatenate([self._codes, np.zeros(lacking + size // 8, np.int32)])
        self._codes[rows] = list(map(self._code, values))

    def of_rows(self, rows: Rows) -> "_Column":
        """A column with `rows[i]` as row i, which has forgotten the values of all other rows."""
        used, places = np.unique(self._codes[rows], return_inverse=True)
        other = _Column(0)
        codes = np.array([other._code(self._values[code]) for code in used.tolist()], np.int32)
        other._codes = codes[places]
        for family in self._orders:
            other._order(family)
        if self._members.codes:
            other._members.cover(other._values)
        return other

    def mask(self, check: Check, size: int) -> Mask:
        codes = self._codes[:size]
        if check.operator == "$exists":
            return np.not_equal(codes, 0)
        if check.operator in COMPARISONS:
            wanted: Rows | list[int] = self._range(check.operator, check.operand)
        elif check.operator == "$in" and all(map(_is_simple, check.operand)):
            wanted = [code for code in map(self._code_of.get, check.operand) if code]
        elif (
            check.operator == "$contains"
            and _is_simple(check.operand)
            and self._members.cover(self._values)
        ):
            wanted = self._members.codes.get(check.operand, [])
        else:
            return self._verdict(check).take(codes)
        if len(wanted) <= 1:
            return np.equal(codes, int(wanted[0]) if len(wanted) else -1)
        verdict = np.zeros(len(self._values), np.bool_)
        verdict[wanted] = True
        return verdict.take(codes)

    def _order(self, family: object) -> Rows:
        values = self._values
        seen, order = self._orders.get(family, (0, _NO_CODES))
        if seen < len(values):
            value = values.__getitem__
            new = [code for code in range(seen, len(values)) if _family(values[code]) == family]
            new.sort(key=value)
            if len(order):
                places = [bisect_left(order, values[code], key=value) for code in new]
                order = np.insert(order, places, new) if new else order
            else:
                order = np.array(new, np.int64)
            self._orders[family] = len(values), order
        return order

    def _range(self, operator: str, bound: Any) -> Rows:
        if (family := _family(bound)) is None:
            return _NO_CODES
        order = self._order(family)
        bisect = bisect_right if operator in ("$gt", "$lte") else bisect_left
        split = bisect(order, bound, key=self._values.__getitem__)
        return order[split:] if operator in ("$gt", "$gte") else order[:split]

    def _verdict(self, check: Check) -> Mask:
        """Whether the check holds, for each distinct value."""
        name = (check.operator, codec.pack(check.operand))
        verdict = self._verdicts.pop(name, np.empty(0, np.bool_))
        if new := self._values[len(verdict) :]:
            verdicts = np.fromiter(map(check.checker(), new), np.bool_, len(new))
            verdict = np.concatenate([verdict, verdicts])
        if len(name[1]) <= _OPERAND_BYTES_KEPT:
            self._verdicts[name] = verdict
        if len(self._verdicts) > _VERDICTS_KEPT:
            del self._verdicts[next(iter(self._verdicts))]
        return verdict


def _values(key: str, records: list[Record]) -> list[Any]:
    if key == ID or "." in key:
        return [value_of(key, record[0], record[2]) for record in records]
    return [record[2].get(key, MISSING) for record in records]


class Columns:
    """The columns of the keys that filters have used most recently."""

    def __init__(self) -> None:
        self._columns: dict[str, _Column] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._columns)

    @property
    def nbytes(self) -> int:
        return sum([column.nbytes for column in list(self._columns.values())])

    def put(self, rows: Rows, records: list[Record], size: int) -> None:
        for key, column in self._columns.items():
            column.put(rows, _values(key, records), size)
            if column.distinct > size + size // 2 + _SPARE_VALUES:  # many are of removed rows
                self._columns[key] = column.of_rows(np.arange(size))

    def renumbered(self, rows: Rows) -> "Columns":
        """The same columns, with `rows[i]` as row i."""
        other = Columns()
        with self._lock:
            other._columns = {key: column.of_rows(rows) for key, column in self._columns.items()}
        return other

    def mask(self, condition: Condition, size: int, scan: Scan) -> Mask:
        """Which rows match. The answer for a free row means nothing."""
        keys = {check.key for check in checks_in(condition)}
        with self._lock:
            columns = self._columns
            if lacking := keys - columns.keys():
                columns.update(_build(lacking, size, scan))
            for key in keys:
                columns[key] = columns.pop(key)
            if len(columns) > _COLUMNS_KEPT:
                self._columns = dict(list(columns.items())[-_COLUMNS_KEPT:])
            return _evaluate(condition, columns, size)


def _build(keys: set[str], size: int, scan: Scan) -> dict[str, _Column]:
    columns = {key: _Column(size) for key in keys}
    indirect = {key for key in keys if key == ID or "." in key}
    for rows, records in scan():
        present = keys if len(keys) < 8 else keys & set().union(*[r[2] for r in records])
        for key in present | indirect:
            columns[key].put(rows, _values(key, records), size)
    return columns


def _evaluate(condition: Condition, columns: dict[str, _Column], size: int) -> Mask:
    if isinstance(condition, Check):
        return columns[condition.key].mask(condition, size)
    every = condition.operator == "$and"
    combine = np.logical_and if every else np.logical_or
    masks = (_evaluate(part, columns, size) for part in condition.parts)
    mask = next(masks) if condition.parts else np.full(size, every)
    for other in masks:
        combine(mask, other, out=mask)
    return ~mask if condition.operator == "$not" else mask
