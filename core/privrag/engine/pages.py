"""Pages: some records with their vectors, sealed in two parts, and checked against the head."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, pairwise, starmap
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from privrag.crypto import sealing
from privrag.engine.ahead import ahead
from privrag.engine.head import AreaHead
from privrag.errors import IntegrityError
from privrag.inputs import Floats
from privrag.schemes import Place, Scheme
from privrag.storage.tables import StoredPage

Serials: TypeAlias = NDArray[np.int64]
PER_RECORD = 12
"""Bytes beside each vector: the record's serial number and where it ends among the texts."""
_FLOATS_FOR_THREADS = 1 << 21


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


def seal_page(scheme: Scheme, place: Place, content: Content) -> tuple[Page, StoredPage]:
    serials = content.serials.astype("<i8")
    ends = np.cumsum(list(map(len, content.records)), dtype="<u4")
    vectors = np.ascontiguousarray(content.vectors, "<f4").ravel()
    numbers, texts = b"".join([vectors.data, serials.data, ends.data]), b"".join(content.records)
    stored = StoredPage(
        place.address,
        place.link,
        sealing.seal(place.key, numbers, scheme.context(place.address, b"vectors")),
        sealing.seal(place.key, texts, scheme.context(place.address, b"texts")),
    )
    return Page(place, stored, serials, ends, memoryview(texts)), stored


def open_page(scheme: Scheme, dimension: int, place: Place, stored: StoredPage) -> Opened:
    numbers = sealing.unseal(place.key, stored.vectors, scheme.context(place.address, b"vectors"))
    count = len(numbers) // (4 * dimension + PER_RECORD)
    start = 4 * dimension * count
    vectors = np.frombuffer(numbers[:start], "<f4").reshape(count, dimension)
    tail = bytes(numbers[start:])
    serials, ends = np.frombuffer(tail, "<i8", count), np.frombuffer(tail, "<u4", count, 8 * count)
    context = scheme.context(place.address, b"texts")
    texts = partial(sealing.unseal, place.key, stored.texts, context)
    return Page(place, stored, serials, ends, texts), vectors


class _Arrivals:
    """Stored pages by address, from a stream that mostly comes in the order they are asked for."""

    def __init__(self, stream: Iterable[StoredPage], at_most: int) -> None:
        self._stream = islice(stream, at_most + 1)  # one too many is enough to notice
        self._early: dict[bytes, StoredPage] = {}

    def take(self, address: bytes) -> StoredPage | None:
        if address in self._early:
            return self._early.pop(address)
        for stored in self._stream:
            if stored.address == address:
                return stored
            self._early[stored.address] = stored
        return None

    def rest(self) -> Iterator[StoredPage]:
        yield from self._early.values()
        yield from self._stream


def read_stream(
    scheme: Scheme, area: AreaHead, known: Mapping[bytes, Page], stream: Iterable[StoredPage]
) -> Iterator[Opened]:
    """`read_pages`, from a stream of every page that is new or rewritten."""
    arrivals = _Arrivals(stream, scheme.count(area.listing))
    return read_pages(scheme, area, known, arrivals.take, arrivals.rest)


def read_pages(
    scheme: Scheme,
    area: AreaHead,
    known: Mapping[bytes, Page],
    take: Callable[[bytes], StoredPage | None],
    rewritten: Callable[[], Iterable[StoredPage]] = tuple,
) -> Iterator[Opened]:
    """Open the pages that follow the known ones, then the known ones that were rewritten.

    A replayed page shows only at the end, so trust nothing until the iterator is exhausted.
    """
    tags = {address: page.tag for address, page in known.items()}
    linked: dict[bytes, StoredPage] = {}

    def fetch(address: bytes) -> StoredPage:
        stored = linked.pop(address, None) or take(address)
        if stored is None:
            raise IntegrityError("a page of the vault is missing")
        return stored

    def link_at(address: bytes) -> bytes:
        linked[address] = fetch(address)
        return linked[address].link

    def changed() -> Iterator[tuple[Place, StoredPage]]:
        last = known[next(reversed(tags))].place if tags else None
        for place in scheme.walk(area.listing, known, last, link_at):
            yield place, fetch(place.address)
        for stored in rewritten():
            if stored.address not in known:
                raise IntegrityError("the vault has a page that its head does not know")
            yield known[stored.address].place, stored

    many = not known and area.records * area.dimension > _FLOATS_FOR_THREADS
    opener = partial(open_page, scheme, area.dimension)
    for page, vectors in (ahead if many else starmap)(opener, changed()):
        tags[page.place.address] = page.tag
        yield page, vectors
    if sealing.digest(*tags.values()) != area.digest:
        raise IntegrityError("the vault's pages are not the ones that its head vouches for")
