"""Everything searchable about one vault, kept in step as rows come and go."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from privrag.search.arrays import Floats, Mask, Rows
from privrag.search.columns import Columns, Record
from privrag.search.filters import Check, Condition, Join, Predicate
from privrag.search.vectors import Vectors

if TYPE_CHECKING:
    from privrag.search.keywords import Keywords


class Records(Protocol):
    """Where the ids, texts and metadata of an index's rows are. Each read is a fresh copy."""

    def record(self, row: int) -> Record: ...

    def scan(self) -> Iterable[tuple[Rows, list[Record]]]: ...


def _texts(records: list[Record]) -> list[str]:
    return [record[1] for record in records]


class Index:
    def __init__(self, dimension: int, capacity: int) -> None:
        self.vectors = Vectors(dimension, capacity)
        self._columns = Columns()
        self._keywords: Keywords | None = None
        self._building = threading.Lock()

    @property
    def nbytes(self) -> int:
        keywords = self._keywords.nbytes if self._keywords else 0
        return self.vectors.nbytes + self._columns.nbytes + keywords

    def add(self, vectors: Floats, records: Callable[[], list[Record]]) -> Rows:
        """`records` is called only if a filter or a keyword search has made them needed."""
        rows = self.vectors.add(vectors)
        if self._columns:
            self._columns.put(rows, records(), self.vectors.size)
        if self._keywords:
            self._keywords.put(rows, _texts(records()))
        return rows

    def remove(self, rows: Rows) -> None:
        self.vectors.remove(rows)
        if self._keywords:
            self._keywords.remove(rows)

    def settle(self) -> None:
        """End a write: do now what it would leave for the next search."""
        if self._keywords:
            self._keywords.settle()

    def inherit(self, old: "Index", rows: Rows) -> None:
        """Take over the columns and keywords of an index whose `rows[i]` is row i here."""
        self._columns = old._columns.renumbered(rows)
        with old._building:
            self._keywords = old._keywords and old._keywords.renumbered(rows)

    def keywords(self, records: Records) -> "Keywords":
        with self._building:
            if self._keywords is None:
                from privrag.search.keywords import Keywords  # tantivy is slow to import

                batches = ((rows, _texts(batch)) for rows, batch in records.scan())
                self._keywords = Keywords(batches, self.vectors.count)
            self._keywords.settle()
            return self._keywords

    def mask(self, condition: Condition, records: Records) -> Mask:
        mask = self._columns.mask(condition, self.vectors.size, records.scan)
        return mask if self.vectors.count == self.vectors.size else mask & self.vectors.live()

    def select(self, filter: Condition | Predicate | None, records: Records) -> Rows:
        """Every row that passes the filter."""
        if filter is None:
            return np.flatnonzero(self.vectors.live())
        if isinstance(filter, Check | Join):
            return np.flatnonzero(self.mask(filter, records))
        rows = [
            row
            for rows, batch in records.scan()
            for row, record in zip(rows.tolist(), batch, strict=True)
            if filter(record[2])
        ]
        return np.array(rows, np.int64)
