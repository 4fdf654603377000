"""Method B: linked nodes, each under its own key, which only the node before it reveals."""

from collections.abc import Callable, Collection, Iterator
from hmac import compare_digest

from privrag.crypto import sealing
from privrag.errors import IntegrityError
from privrag.schemes.base import Place, Scheme


class Chain(Scheme):
    name = "chain"
    keeps_empty_pages = True

    def _after(self, last: Place | None) -> tuple[bytes, bytes]:
        """The next node's address and key. The first node is at the area's origin."""
        if last is not None:
            return last.next_address, last.next_key
        return self.origin, self._derive(self._vault_key, b"InitKey")

    def _derive(self, key: bytes, info: bytes) -> bytes:
        return sealing.derive(key, self._vault + self.origin, info)

    def _proof(self, key: bytes) -> bytes:
        """K(i+1) and H(K(i)), with which a link begins."""
        return self._derive(key, b"NextKey") + sealing.digest(key)

    def append(self, last: Place | None) -> Place:
        address, key = self._after(last)
        proof, next_address = self._proof(key), sealing.new_address()
        link = sealing.seal(key, proof + next_address, self.context(address, b"link"))
        return Place(address, key, link, next_address, proof[:32])

    def listing(self, addresses: Collection[bytes]) -> bytes:
        return len(addresses).to_bytes(4)

    @staticmethod
    def count(listing: bytes) -> int:
        return int.from_bytes(listing)

    def dropped(self, listing: bytes, known: Collection[bytes]) -> set[bytes]:
        return set()

    def walk(
        self,
        listing: bytes,
        known: Collection[bytes],
        last: Place | None,
        link_at: Callable[[bytes], bytes],
    ) -> Iterator[Place]:
        for _ in range(len(known), self.count(listing)):
            address, key = self._after(last)
            link = link_at(address)
            content = bytes(sealing.unseal(key, link, self.context(address, b"link")))
            if not compare_digest(content[:64], self._proof(key)):
                raise IntegrityError("a node does not continue the chain of keys")
            last = Place(address, key, link, content[64:], content[:32])
            yield last
