"""Write the pages that a change touches."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from privrag.crypto import sealing
from privrag.engine.head import AreaHead, Snapshot
from privrag.engine.layout import Layout, paginate
from privrag.engine.pages import Content, Opened, Page, seal_page
from privrag.engine.table import Table
from privrag.inputs import Batch
from privrag.schemes import Place
from privrag.storage.tables import Tables

_NO_SERIALS = np.empty(0, np.int64)


class AreaWriter:
    """Writes one area's pages for the next version of a vault, and sums them up for its head."""

    def __init__(self, tables: Tables, snapshot: Snapshot, area: AreaHead, layout: Layout) -> None:
        self._tables = tables
        self._vault, self._version = snapshot.entry.vault, snapshot.head.version + 1
        self._area = area
        self._tags = layout.tags.copy()
        self._last = layout.last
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


def write_change(
    tables: Tables, snapshot: Snapshot, table: Table, removed: Sequence[int], added: Batch | None
) -> tuple[AreaHead, list[Opened], list[bytes]]:
    """Remove rows and add a batch. Returns the new area, its new pages and the dropped ones."""
    touched: dict[Page, list[int]] = {}
    for page, slot in map(table.locate, removed):
        touched.setdefault(page, []).append(slot)
    touched |= {page: [] for page in table.layout.to_merge(touched, bool(added))}

    def pool() -> Iterator[Content]:
        for page, gone in touched.items():
            yield _survivors(table, page, gone)
        if added is not None:
            serials = np.arange(len(added.ids)) + table.area.next_serial
            yield Content(serials, added.records, added.vectors)

    writer = AreaWriter(tables, snapshot, table.area, table.layout)
    to_reuse = iter([page.place for page in touched])
    vacant = (page.place for page in table.layout.vacant.values())
    written = []
    for content in paginate(pool()):
        page = writer.write(content, next(to_reuse, None) or next(vacant, None))
        written.append(table.only_new(page, content.vectors))
    dropped = []
    for place in to_reuse:
        if writer.scheme.keeps_empty_pages:
            nothing = Content(_NO_SERIALS, [], np.empty((0, table.area.dimension), np.float32))
            written.append((writer.write(nothing, place), nothing.vectors))
        else:
            writer.drop(place.address)
            dropped.append(place.address)
    return writer.area(len(added.ids) if added else 0, len(removed)), written, dropped
