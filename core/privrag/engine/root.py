"""The row that the master credential opens."""

import time
from dataclasses import astuple, dataclass, replace
from typing import Self

from privrag import codec
from privrag.crypto import sealing
from privrag.crypto.credentials import Binding, Credential, make_trapdoor, open_first
from privrag.engine.directory import Directory
from privrag.engine.rollback import rolled_back
from privrag.errors import AuthenticationError
from privrag.storage.checkpoints import Checkpoint


def _binding(collection: bytes) -> Binding:
    return {"privrag:collection": sealing.digest(collection).hex()}


def _next_era(seen: Checkpoint | None, era: int = 0) -> int:
    """The clock puts a new era above those that a restore has wiped from the database."""
    return max(time.time_ns(), era + 1, seen.era + 1 if seen else 0)


@dataclass(frozen=True, repr=False)
class Root:
    """An era begins with creation and with each accepted restore, and voids older checkpoints.

    `lineage` holds a digest of every store secret so far, the current one last.
    """

    naming_key: bytes
    secret: bytes
    era: int
    lineage: list[bytes]

    @classmethod
    def new(cls, seen: Checkpoint | None) -> Self:
        return cls(sealing.new_key(), b"", _next_era(seen), []).with_new_secret()

    def with_new_secret(self) -> Self:
        secret = sealing.new_key()
        return replace(self, secret=secret, lineage=[*self.lineage, sealing.digest(secret)])

    def in_new_era(self, seen: Checkpoint | None) -> Self:
        return replace(self, era=_next_era(seen, self.era))

    def seal(self, master: Credential, collection: bytes) -> bytes:
        return make_trapdoor(master, codec.pack(list(astuple(self))), _binding(collection))

    @classmethod
    def open(cls, master: Credential, collection: bytes, sealed: bytes) -> Self:
        opened = open_first(master, [sealed], _binding(collection))
        if opened is None:
            raise AuthenticationError("the master credential does not open this knowledge base")
        return cls(*codec.unpack(opened[1]))

    def directory(self) -> Directory:
        return Directory(self.naming_key, self.secret)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.era, 0, len(self.lineage), 0, self.lineage[0] + self.lineage[-1])

    def check(self, seen: Checkpoint | None) -> None:
        if seen is None:
            return
        first, last = seen.trail[:32], seen.trail[32:]
        if first != self.lineage[0]:
            raise rolled_back("this is not the knowledge base that was here before")
        if self.era < seen.era or (self.era == seen.era and last not in self.lineage):
            raise rolled_back("the store secret is older than one seen before")
