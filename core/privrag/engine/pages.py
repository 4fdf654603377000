"""Pages: some records with their vectors, sealed in two parts."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from privrag.crypto import sealing
from privrag.engine.ahead import ahead
from privrag.inputs import Floats
from privrag.schemes import Place, Scheme
from privrag.storage.tables import StoredPage

Serials: TypeAlias = NDArray[np.int64]
PER_RECORD = 12
"""Bytes beside each vector: the record's serial number and where it ends among the texts."""


class Content(NamedTuple):
    """A serial number names one write of one record, whichever page it moves to."""

    serials: Serials
    records: list[bytes] | list[memoryview] | list[bytes | memoryview]
    vectors: Floats


class Page:
    """A page in memory. Its texts stay sealed until something needs them."""

    __slots__ = ("_ends", "_texts", "place", "rows", "serials", "size", "tag")
    rows: NDArray[np.int64]
    """Where the table keeps each record's vector."""

    def __init__(
        self,
        place: Place,
        stored: StoredPage,
        serials: Serials,
        ends: NDArray[np.uint32],
        texts: memoryview | Callable[[], memoryview],
    ) -> None:
        self.place = place
        self.serials = serials
        self.size = len(stored.vectors) + len(stored.texts)
        self.tag = sealing.digest(*map(sealing.tag_of, (place.link, stored.vectors, stored.texts)))
        self._ends = ends
        self._texts = texts

    @property
    def nbytes(self) -> int:
        return 1024 + (int(self._ends[-1]) if len(self._ends) else 0)

    def texts(self) -> memoryview:
        texts = self._texts
        if not isinstance(texts, memoryview):
            self._texts = texts = texts()
        return texts

    def record(self, slot: int) -> memoryview:
        ends = self._ends
        return self.texts()[ends.item(slot - 1) if slot else 0 : ends.item(slot)]

    def records(self) -> list[memoryview]:
        texts = self.texts()
        return [texts[start:end] for start, end in pairwise([0, *self._ends.tolist()])]


Opened: TypeAlias = tuple[Page, Floats]
Room: TypeAlias = Callable[[], memoryview]
"""Gives the memory where the next page's vectors will be kept, so that they need no copying."""
_Arrived: TypeAlias = tuple[Place, StoredPage, sealing.Unverified]


def seal_page(scheme: Scheme, place: Place, content: Content) -> tuple[Page, StoredPage]:
    serials = content.serials.astype("<i8")
    ends = np.array(list(accumulate(map(len, content.records))), "<u4")
    vectors = np.ascontiguousarray(content.vectors, "<f4").ravel()
    numbers, texts = b"".join([vectors.data, serials.data, ends.data]), b"".join(content.records)
    stored = StoredPage(
        place.address,
        place.link,
        sealing.seal(place.key, numbers, scheme.context(place.address, b"vectors")),
        sealing.seal(place.key, texts, scheme.context(place.address, b"texts")),
    )
    return Page(place, stored, serials, ends, memoryview(texts)), stored


def open_pages(
    scheme: Scheme,
    dimension: int,
    pages: Iterable[tuple[Place, StoredPage]],
    at_once: int,
    room: Room | None,
) -> Iterator[Opened]:
    """A second thread works out the MACs of `at_once` pages at a time, unless that is 0."""

    def begin(place: Place, stored: StoredPage) -> tuple[_Arrived, Callable[[], None]]:
        context = scheme.context(place.address, b"vectors")
        numbers = sealing.Unverified(place.key, stored.vectors, context)
        return (place, stored, numbers), numbers.absorb

    for place, stored, numbers in ahead(starmap(begin, pages), at_once):
        yield _opened(scheme, dimension, place, stored, numbers.open(room() if room else None))


def _opened(
    scheme: Scheme, dimension: int, place: Place, stored: StoredPage, numbers: memoryview
) -> Opened:
    count = len(numbers) // (4 * dimension + PER_RECORD)
    start = 4 * dimension * count
    vectors = np.frombuffer(numbers[:start], "<f4").reshape(count, dimension)
    tail = bytes(numbers[start:])
    serials, ends = np.frombuffer(tail, "<i8", count), np.frombuffer(tail, "<u4", count, 8 * count)
    context = scheme.context(place.address, b"texts")
    texts = partial(sealing.unseal, place.key, stored.texts, context)
    return Page(place, stored, serials, ends, texts), vectors
