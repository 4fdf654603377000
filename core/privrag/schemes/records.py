"""Method A: independent records under one key, found through a list of primary keys."""

import struct
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from privrag.crypto import sealing
from privrag.schemes.base import Place, Scheme


def _addresses(listing: bytes) -> tuple[bytes, ...]:
    return struct.unpack("16s" * (len(listing) // 16), listing)


class Records(Scheme):
    name = "records"
    keeps_empty_pages = False

    @cached_property
    def _key(self) -> bytes:
        return sealing.derive(self._vault_key, self._vault, b"PageKey")

    def append(self, last: Place | None) -> Place:
        return Place(sealing.new_address(), self._key)

    def listing(self, addresses: Collection[bytes]) -> bytes:
        return b"".join(addresses)

    @staticmethod
    def count(listing: bytes) -> int:
        return len(listing) // 16

    def dropped(self, listing: bytes, known: Collection[bytes]) -> set[bytes]:
        if listing.startswith(b"".join(known)):
            return set()
        return set(known).difference(_addresses(listing))

    def walk(
        self,
        listing: bytes,
        known: Collection[bytes],
        last: Place | None,
        link_at: Callable[[bytes], bytes],
    ) -> Iterator[Place]:
        for address in _addresses(listing[16 * len(known) :]):
            yield Place(address, self._key)
