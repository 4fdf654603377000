"""How records are laid out in pages, and which pages an area has."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from privrag.engine.pages import PER_RECORD, Content, Page
from privrag.schemes import Place

PAGE_BYTES = 192 << 10
"""A page is filled up to this size. Only a page of one large record goes past it."""


class Layout:
    """An area's pages by address, in order, kept so that no write has to look at each of them."""

    def __init__(self) -> None:
        self.pages: dict[bytes, Page] = {}
        self.tags: dict[bytes, bytes] = {}
        self.vacant: dict[bytes, Page] = {}
        self._small: dict[bytes, Page] = {}

    @property
    def last(self) -> Place | None:
        return next(reversed(self.pages.values())).place if self.pages else None

    def put(self, page: Page) -> None:
        address = page.place.address
        self._unlist(address)
        self.pages[address], self.tags[address] = page, page.tag
        if not len(page.serials):
            self.vacant[address] = page
        elif page.size < PAGE_BYTES // 2:
            self._small[address] = page

    def drop(self, address: bytes) -> None:
        self._unlist(address)
        del self.pages[address], self.tags[address]

    def _unlist(self, address: bytes) -> None:
        self.vacant.pop(address, None)
        self._small.pop(address, None)

    def to_merge(self, touched: Collection[Page], adding: bool) -> list[Page]:
        """Small pages that join a write, so that they never pile up.

        Most writes take one tiny page, which is cheap. Once small pages add up to a full one, a
        write takes them all.
        """
        if not adding and all(page.size >= PAGE_BYTES // 2 for page in touched):
            return []
        small = [page for page in self._small.values() if page not in touched]
        if sum(page.size for page in small) >= PAGE_BYTES:
            return small
        return [page for page in small if page.size < PAGE_BYTES // 8][-1:]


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


def paginate(pool: Iterable[Content]) -> Iterator[Content]:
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
