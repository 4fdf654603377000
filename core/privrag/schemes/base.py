"""What a scheme decides. Everything else about a page is the same in both."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import ClassVar, NamedTuple

from privrag.crypto import sealing


class Place(NamedTuple):
    """Where a page is and what seals it. Only a chain fills in the last three fields."""

    address: bytes
    key: bytes
    link: bytes = b""
    next_address: bytes = b""
    next_key: bytes = b""

    def __repr__(self) -> str:
        return f"<Place {self.address.hex()}>"


class Scheme(ABC):
    """The layout of one area of one vault. `origin` is the area's random identifier."""

    name: ClassVar[str]
    keeps_empty_pages: ClassVar[bool]

    def __init__(self, vault_key: bytes, vault: bytes, origin: bytes) -> None:
        self.origin = origin
        self._vault_key = vault_key
        self._vault = vault
        self._context = sealing.context("page", vault, self.name.encode(), origin)

    def context(self, address: bytes, part: bytes) -> bytes:
        return self._context + sealing.frame(address, part)

    @abstractmethod
    def append(self, last: Place | None) -> Place:
        """The place for a new page after the last one."""

    @abstractmethod
    def listing(self, addresses: Collection[bytes]) -> bytes:
        """What the head must hold for these pages to be found again."""

    @staticmethod
    @abstractmethod
    def count(listing: bytes) -> int:
        """The number of pages."""

    @abstractmethod
    def dropped(self, listing: bytes, known: Collection[bytes]) -> set[bytes]:
        """The known addresses that are no longer in use."""

    @abstractmethod
    def walk(
        self,
        listing: bytes,
        known: Collection[bytes],
        last: Place | None,
        link_at: Callable[[bytes], bytes],
    ) -> Iterator[Place]:
        """The places after the known ones, in order. `link_at` fetches a page's sealed link."""
