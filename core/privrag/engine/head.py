"""The sealed head, which vouches for everything else in a vault."""

from collections.abc import Mapping
from typing import NamedTuple

from privrag import codec, limits
from privrag.crypto import sealing
from privrag.engine.directory import Entry
from privrag.errors import IntegrityError
from privrag.schemes import SCHEMES, Scheme

CHUNKS = ""
"""The name of the area that holds a vault's chunks."""
NO_PAST = bytes(32)
_VECTOR_BYTES_PER_PAGE = 1 << 20
_LARGE_BYTES = 8 << 20


class AreaHead(NamedTuple):
    """`digest` covers the tags of all pages in order; `listing` is the scheme's to define."""

    origin: bytes
    dimension: int
    records: int
    next_serial: int
    listing: bytes
    digest: bytes

    @property
    def large(self) -> bool:
        """Whether its pages are worth streaming, and a second thread."""
        return self.records * (4 * self.dimension + 1024) > _LARGE_BYTES


class Head(NamedTuple):
    """`past` is the running hash of all earlier heads. An empty area is not listed.

    A private vault also keeps the seeds of its identities and the names of the groups it owns.
    """

    version: int
    past: bytes
    entry: bytes
    areas: Mapping[str, AreaHead]
    seeds: list[bytes]
    groups: list[str]

    def __repr__(self) -> str:
        return f"<Head {self.version}>"


class Snapshot(NamedTuple):
    """A verified entry and head that belong together, and the key that opened them."""

    entry: Entry
    head: Head
    tag: bytes
    key: bytes
    trail: bytes
    """The running hash up to and including this head."""

    def __repr__(self) -> str:
        return f"<Snapshot {self.head.version}>"

    def scheme(self, origin: bytes) -> Scheme:
        return SCHEMES[self.entry.scheme](self.key, self.entry.vault, origin)


def _snapshot(entry: Entry, head: Head, box: bytes, key: bytes) -> Snapshot:
    tag = sealing.tag_of(box)
    return Snapshot(entry, head, tag, key, sealing.digest(head.past, tag))


def _context(entry: Entry) -> bytes:
    return sealing.context("head", entry.vault, codec.utf8(entry.scheme), entry.subject)


def seal_head(entry: Entry, head: Head, key: bytes) -> tuple[Snapshot, bytes]:
    areas = {name: list(area) for name, area in head.areas.items()}
    box = sealing.seal(key, codec.pack(head._asdict() | {"areas": areas}), _context(entry))
    return _snapshot(entry, head, box, key), box


def _well_formed(head: Head, scheme: type[Scheme]) -> bool:
    """Any writer of a group can seal a head, so bound what memory will be set aside for."""
    return list(map(type, head)) == [int, bytes, bytes, dict, list, list] and all(
        list(map(type, (name, *area))) == [str, bytes, int, int, int, bytes, bytes]
        and (0 < area.dimension <= limits.DIMENSION if name == CHUNKS else area.dimension == 0)
        and 0 < area.records <= min(area.next_serial, limits.RECORDS)
        and area.records * 4 * area.dimension <= scheme.count(area.listing) * _VECTOR_BYTES_PER_PAGE
        for name, area in head.areas.items()
    )


def open_head(entry: Entry, box: bytes | None, tag: bytes | None, key: bytes) -> Snapshot:
    if box is None or tag != sealing.tag_of(box):
        raise IntegrityError("the vault's head is missing or was altered")
    encoded = sealing.unseal(key, box, _context(entry))
    try:
        values = codec.unpack(encoded)
        values["areas"] = {name: AreaHead(*area) for name, area in values["areas"].items()}
        head = Head(**values)
        well_formed = _well_formed(head, SCHEMES[entry.scheme])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        well_formed = False
    if not well_formed:
        raise IntegrityError("the vault's head is malformed")
    if head.entry != entry.digest:
        raise IntegrityError("the vault's head and its directory entry do not belong together")
    return _snapshot(entry, head, box, key)
