"""Read the pages of an area that are new or rewritten, and check them against the head."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from privrag.crypto import sealing
from privrag.engine.head import AreaHead
from privrag.engine.layout import Layout
from privrag.engine.pages import Opened, Room, open_pages
from privrag.errors import IntegrityError
from privrag.schemes import Place, Scheme
from privrag.storage.tables import StoredPage

_MOST_AT_ONCE = 24
"""Larger batches wake the second thread less often, but hold more pages in memory."""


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
    scheme: Scheme,
    area: AreaHead,
    known: Layout,
    stream: Iterable[StoredPage],
    dropped: Collection[bytes] = (),
    room: Room | None = None,
) -> Iterator[Opened]:
    """`read_pages`, from a stream of every page that is new or rewritten."""
    arrivals = _Arrivals(stream, scheme.count(area.listing))
    return read_pages(scheme, area, known, arrivals.take, arrivals.rest, dropped, room)


def read_pages(
    scheme: Scheme,
    area: AreaHead,
    known: Layout,
    take: Callable[[bytes], StoredPage | None],
    rewritten: Callable[[], Iterable[StoredPage]] = tuple,
    dropped: Collection[bytes] = (),
    room: Room | None = None,
) -> Iterator[Opened]:
    """Open the pages that follow the known ones, then the known ones that were rewritten.

    A replayed page shows only at the end, so trust nothing until the iterator is exhausted.
    """
    kept = known.tags.copy()
    for address in dropped:
        del kept[address]
    tags = kept.copy()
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
        last = known.pages[next(reversed(kept))].place if kept else None
        for place in scheme.walk(area.listing, kept, last, link_at):
            yield place, fetch(place.address)
        for stored in rewritten():
            if stored.address not in kept:
                raise IntegrityError("the vault has a page that its head does not know")
            yield known.pages[stored.address].place, stored

    many = not kept and area.large and area.dimension > 0
    at_once = min(_MOST_AT_ONCE, 2 + scheme.count(area.listing) // 24) if many else 0
    for page, vectors in open_pages(scheme, area.dimension, changed(), at_once, room):
        tags[page.place.address] = page.tag
        yield page, vectors
    if sealing.digest(*tags.values()) != area.digest:
        raise IntegrityError("the vault's pages are not the ones that its head vouches for")
