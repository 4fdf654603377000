"""Lay records out in pages, and write those that a change touches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from privrag.crypto import sealing
from privrag.engine.head import AreaHead, Snapshot
from privrag.engine.pages import PER_RECORD, Content, Opened, Page, seal_page
from privrag.engine.table import Table
from privrag.inputs import Batch
from privrag.schemes import Place
from privrag.storage.tables import Tables

PAGE_BYTES = 192 << 10
"""A page is filled up to this size. Only a page of one large record goes past it."""

_NO_SERIALS = np.empty(0, np.int64)


class AreaWriter:
    """Writes one area's pages for the next version of a vault, and sums them up for its head."""

    def __init__(
        self, tables: Tables, snapshot: Snapshot, area: AreaHead, pages: Mapping[bytes, Page]
    ) -> None:
        self._tables = tables
        self._vault, self._version = snapshot.entry.vault, snapshot.head.version + 1
        self._area = area
        self._tags = {address: page.tag for address, page in pages.items()}
        self._last = pages[next(reversed(self._tags))].place if pages else None
        self._written = 0
        self.scheme = snapshot.scheme(area.origin)

    def write(self, content: Content, place: Place | None = None) -> Page:
        """Rewrite the page at a place, or append one."""
        if place is None:
            self._last = place = self.scheme.append(self._last)
        page, stored = seal_page(self.scheme, place, content)
        self._tables.put_page(self._vault, self._area.origin, self._version, self._written, stored)
        self._tags[place.address] = page.tag
        self._written += 1
        return page

    def drop(self, address: bytes) -> None:
        self._tables.drop_page(self._vault, address)
        del self._tags[address]

    def area(self, added: int = 0, removed: int = 0) -> AreaHead:
        return self._area._replace(
            records=self._area.records + added - removed,
            next_serial=self._area.next_serial + added,
            listing=self.scheme.listing(self._tags),
            digest=sealing.digest(*self._tags.values()),
        )


def new_area(dimension: int) -> AreaHead:
    return AreaHead(sealing.new_address(), dimension, 0, 0, b"", b"")


def _survivors(table: Table, page: Page, removed: Sequence[int]) -> Content:
    if not removed:
        return Content(page.serials, page.records(), table.index.vectors.take(page.rows))
    keep = np.ones(len(page.rows), np.bool_)
    keep[list(removed)] = False
    records = list(compress(page.records(), keep.tolist()))
    return Content(page.serials[keep], records, table.index.vectors.take(page.rows[keep]))


def _weights(content: Content) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    lengths = np.fromiter(map(len, content.records), np.int64, len(content.records))
    return lengths + (4 * int(content.vectors.shape[1]) + PER_RECORD)


def _concatenated(parts: Sequence[Content]) -> Content:
    if len(parts) == 1:
        return parts[0]
    return Content(
        np.concatenate([part.serials for part in parts]),
        [record for part in parts for record in part.records],
        np.concatenate([part.vectors for part in parts]),
    )


def _paginate(pool: Iterable[Content]) -> Iterator[Content]:
    parts: list[Content] = []
    room = PAGE_BYTES
    for content in pool:
        totals, start, before = _weights(content).cumsum(), 0, 0
        while start < len(totals):
            end = int(totals.searchsorted(before + room, side="right"))
            end = max(end, start if parts else start + 1)
            if end > start:
                serials, records, vectors = content
                parts.append(Content(serials[start:end], records[start:end], vectors[start:end]))
                room -= int(totals[end - 1]) - before
                start, before = end, int(totals[end - 1])
            if start < len(totals):
                yield _concatenated(parts)
                parts, room = [], PAGE_BYTES
    if parts:
        yield _concatenated(parts)


def _pages_to_merge(table: Table, touched: Mapping[Page, list[int]]) -> list[Page]:
    """Small pages that join a write, so that they never pile up.

    Most writes take one tiny page, which is cheap. Once small pages add up to a full one, a write
    takes them all.
    """
    half = PAGE_BYTES // 2
    small = [p for p in table.pages.values() if p.size < half and len(p.rows) and p not in touched]
    if sum(page.size for page in small) >= PAGE_BYTES:
        return small
    return [page for page in small if page.size < PAGE_BYTES // 8][-1:]


def write_change(
    tables: Tables, snapshot: Snapshot, table: Table, removed: Sequence[int], added: Batch | None
) -> tuple[AreaHead, list[Opened], list[bytes]]:
    """Remove rows and add a batch. Returns the new area, its new pages and the dropped ones."""
    touched: dict[Page, list[int]] = {}
    for page, slot in map(table.locate, removed):
        touched.setdefault(page, []).append(slot)
    if added or any(page.size < PAGE_BYTES // 2 for page in touched):
        touched |= {page: [] for page in _pages_to_merge(table, touched)}

    def pool() -> Iterator[Content]:
        for page, gone in touched.items():
            yield _survivors(table, page, gone)
        if added is not None:
            serials = np.arange(len(added.ids)) + table.area.next_serial
            yield Content(serials, added.records, added.vectors)

    writer = AreaWriter(tables, snapshot, table.area, table.pages)
    to_reuse = iter([page.place for page in touched])
    vacant = (page.place for page in table.pages.values() if not len(page.rows))
    written = [
        (writer.write(content, next(to_reuse, None) or next(vacant, None)), content.vectors)
        for content in _paginate(pool())
    ]
    dropped = []
    for place in to_reuse:
        if writer.scheme.keeps_empty_pages:
            nothing = Content(_NO_SERIALS, [], np.empty((0, table.area.dimension), np.float32))
            written.append((writer.write(nothing, place), nothing.vectors))
        else:
            writer.drop(place.address)
            dropped.append(place.address)
    return writer.area(len(added.ids) if added else 0, len(removed)), written, dropped
