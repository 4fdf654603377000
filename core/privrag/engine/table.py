"""One area of a vault, in memory."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy

import numpy as np

from privrag import codec
from privrag.engine.head import AreaHead
from privrag.engine.layout import Layout
from privrag.engine.locks import SharedLock
from privrag.engine.pages import Opened, Page, Serials
from privrag.errors import IntegrityError
from privrag.search.arrays import Floats, Rows
from privrag.search.columns import Record
from privrag.search.index import Index

_ID_BYTES = 170
_ROW_BYTES = 48


def _joined(arrays: Sequence[Rows]) -> Rows:
    return np.concatenate(arrays) if arrays else np.empty(0, np.int64)


class Table:
    """Pages hold the records, the index holds the vectors, and rows tie the two together.

    Read under `lock`. `update` takes it alone, so a reader sees a whole write or none of it.
    """

    def __init__(self, area: AreaHead, version: int) -> None:
        self.area = area
        self.version = version
        """The version of the head that this table was last brought up to."""
        self.lock = SharedLock()
        self.layout = Layout()
        self.index = Index(area.dimension, area.records)
        self._page_of = np.empty(area.records, object)
        self._slot_of = np.empty(area.records, np.int32)
        self._page_bytes = 0
        self._rows_by_id: dict[str, int] | None = None
        self._mapping = threading.Lock()
        self._torn = False

    def fill(self, pages: Iterable[Opened]) -> None:
        """Give a new table its pages, before anything reads it."""
        for page, vectors in pages:
            self._place(page, self.index.vectors.add(vectors))

    @property
    def nbytes(self) -> int:
        rows = _ROW_BYTES * len(self._slot_of) + _ID_BYTES * len(self._rows_by_id or ())
        return self.index.nbytes + self._page_bytes + rows

    def share(self) -> None:
        self.lock.share()
        if self._torn:
            self.lock.unshare()
            raise IntegrityError("the vault changed and could not be brought up to date")

    def locate(self, row: int) -> tuple[Page, int]:
        return self._page_of[row], self._slot_of.item(row)

    def record(self, row: int) -> Record:
        return self._decode(self._page_of[row].record(self._slot_of.item(row)))

    def _decode(self, data: memoryview) -> Record:
        """A MAC shows only that a holder of the key wrote this, and a group has many."""
        try:
            record: Record = codec.unpack(data)
            if not self.area.dimension:
                key, _ = record
                if type(key) is str:
                    return record
            else:
                id_, text, metadata = record
                if type(id_) is type(text) is str and type(metadata) is dict:
                    return record
        except (
            ValueError,
            TypeError,
            LookupError,
            ArithmeticError,
            AttributeError,
            RecursionError,
        ):
            pass  # such an error may quote the record
        raise IntegrityError("a stored record is malformed")

    def scan(self) -> Iterator[tuple[Rows, list[Record]]]:
        for page in self.layout.pages.values():
            yield page.rows, list(map(self._decode, page.records()))

    def rows_by_id(self) -> Mapping[str, int]:
        with self._mapping:
            if self._rows_by_id is None:
                self._rows_by_id = {
                    record[0]: row
                    for rows, records in self.scan()
                    for row, record in zip(rows.tolist(), records, strict=True)
                }
            return self._rows_by_id

    def rows_of(self, ids: Iterable[str]) -> list[int]:
        """The rows of those ids that exist, each once."""
        rows = map(self.rows_by_id().get, dict.fromkeys(ids))
        return [row for row in rows if row is not None]

    def in_order(self, rows: Rows) -> Rows:
        """The rows, in the order in which their records were written."""
        serials = [page.serials.item(slot) for page, slot in map(self.locate, rows.tolist())]
        return rows[np.argsort(serials)]

    def only_new(self, page: Page, vectors: Floats) -> Opened:
        """Let go of the vectors that the table has already, or a wide write would double it."""
        new = page.serials >= self.area.next_serial
        return page, vectors if new.all() else vectors[new]

    def update(
        self,
        area: AreaHead,
        version: int,
        pages: Sequence[Opened],
        dropped: Collection[bytes],
        ids: Sequence[str],
    ) -> "Table":
        """Take in new and rewritten pages, each as from `only_new`.

        `ids` may give those of the new records, in order, to save decoding them.
        Returns the table to use from now on: a smaller one, if many rows have fallen free.
        """
        addresses = [*dropped, *(page.place.address for page, _ in pages)]
        old = [self.layout.pages[address] for address in addresses if address in self.layout.pages]
        with self.lock.alone():
            self._torn = True
            rows = self._carry_over(old, _joined([page.serials for page, _ in pages]))
            self.index.vectors.reserve(area.records)
            self._page_bytes -= sum(page.nbytes for page in old)
            for address in dropped:
                self.layout.drop(address)
            for page, vectors in pages:
                own, rows = rows[: len(page.serials)].copy(), rows[len(page.serials) :]
                if len(new := np.flatnonzero(own < 0)) != len(vectors):
                    raise IntegrityError("a stored record has a serial number out of turn")
                if len(new):
                    own[new] = self._add(page, new, vectors, ids)
                self._place(page, own)
            self.index.settle()
            self.area, self.version, self._torn = area, version, False
        if self.index.vectors.size > 64 + area.records * 1.125:
            return self._compacted()
        return self

    def _carry_over(self, old: Sequence[Page], serials: Serials) -> Rows:
        """The row of each serial that was there before, else -1. Frees the rows left over."""
        row_of: dict[int, int] = {}
        for page in old:
            row_of.update(zip(page.serials.tolist(), page.rows.tolist(), strict=True))
        carried = np.array([row_of.pop(serial, -1) for serial in serials.tolist()], np.int64)
        if row_of:
            if self._rows_by_id is not None:
                for row in row_of.values():
                    del self._rows_by_id[self.record(row)[0]]
            gone = np.array(list(row_of.values()), np.int64)
            self.index.remove(gone)
            self._page_of[gone] = None
        return carried

    def _add(self, page: Page, slots: Rows, vectors: Floats, ids: Sequence[str]) -> Rows:
        decoded: list[Record] = []

        def records() -> list[Record]:
            if not decoded:
                decoded.extend([self._decode(page.record(slot)) for slot in slots.tolist()])
            return decoded

        rows = self.index.add(vectors, records)
        if self._rows_by_id is not None:
            numbers = (page.serials[slots] - self.area.next_serial).tolist()
            new = [ids[number] for number in numbers] if ids else [r[0] for r in records()]
            self._rows_by_id.update(zip(new, rows.tolist(), strict=True))
        return rows

    def _place(self, page: Page, rows: Rows) -> None:
        if (size := self.index.vectors.size) > len(self._slot_of):
            more = size - len(self._slot_of) + size // 8
            self._page_of = np.concatenate([self._page_of, np.empty(more, object)])
            self._slot_of = np.concatenate([self._slot_of, np.empty(more, np.int32)])
        page.rows = rows
        self._page_of[rows] = page
        self._slot_of[rows] = np.arange(len(rows))
        self.layout.put(page)
        self._page_bytes += page.nbytes

    def _compacted(self) -> "Table":
        take = self.index.vectors.take
        pages = ((copy(page), take(page.rows)) for page in self.layout.pages.values())
        table = Table(self.area, self.version)
        table.fill(pages)
        table.index.inherit(self.index, _joined([page.rows for page in self.layout.pages.values()]))
        table.index.vectors.prepare_like(self.index.vectors)
        return table
