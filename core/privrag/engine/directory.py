"""The directory: one entry for each vault, sealed under the store secret."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Self

from privrag import codec
from privrag.crypto import sealing
from privrag.crypto.credentials import Binding, Credential, make_trapdoor, open_first
from privrag.crypto.identity import Identity
from privrag.errors import IntegrityError

USER, GROUP, PUBLIC = b"U", b"G", b"P"
"""The first byte of a subject and of its locator."""
_LOCATORS_KEPT = 4096


class Member(NamedTuple):
    """A line of a group's roster. `grant` is the group's key, wrapped for the pinned identity."""

    subject: bytes
    vault: bytes
    pin: bytes
    write: bool
    grant: bytes


@dataclass(frozen=True, repr=False)
class Entry:
    """`generation` counts creations and erasures, and `revision` the changes in between.

    An erased vault leaves an entry with a subject and a generation, and nothing else.
    A group's `identities` are its owner's since its creation, and the last one signs the entry.
    """

    subject: bytes
    generation: int
    revision: int = 0
    vault: bytes = b""
    name: str = ""
    scheme: str = ""
    trapdoors: Mapping[str, bytes] = field(default_factory=dict)
    identities: tuple[Identity, ...] = ()
    owner: str = ""
    owner_box: bytes = b""
    roster: tuple[Member, ...] = ()
    had_writers: bool = False
    signature: bytes = b""

    @cached_property
    def encoded(self) -> bytes:
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        rows = {name: [list(row) for row in values[name]] for name in ("identities", "roster")}
        return codec.pack(values | rows)

    @cached_property
    def digest(self) -> bytes:
        return sealing.digest(self.encoded)

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        try:
            values = codec.unpack(encoded)
            values["identities"] = tuple([Identity(*row) for row in values["identities"]])
            values["roster"] = tuple([Member(*row) for row in values["roster"]])
            entry = cls(**values)
        except (ValueError, TypeError, LookupError):
            raise IntegrityError("a directory entry is malformed") from None
        entry.__dict__["encoded"] = encoded
        return entry

    def revised(self, **changes: Any) -> Self:
        return replace(self, revision=self.revision + 1, **changes)

    def member(self, subject: bytes) -> Member | None:
        return next((member for member in self.roster if member.subject == subject), None)


def _binding(subject: bytes, vault: bytes) -> Binding:
    # A KMS logs this, so the subject goes in only as a digest that nothing else uses.
    return {"privrag:vault": vault.hex(), "privrag:user": sealing.digest(subject, vault).hex()}


def new_trapdoor(credential: Credential, subject: bytes, vault: bytes, key: bytes) -> bytes:
    return make_trapdoor(credential, key + vault + subject, _binding(subject, vault))


def open_trapdoor(credential: Credential, entry: Entry | None) -> tuple[bytes, bytes] | None:
    """The entry's trapdoor that the credential opens, and the vault key."""
    entry = entry or Entry(b"", 0)
    trapdoors = list(entry.trapdoors.values())
    opened = open_first(credential, trapdoors, _binding(entry.subject, entry.vault))
    if opened is None or opened[1][sealing.KEY_BYTES :] != entry.vault + entry.subject:
        return None
    return opened[0], opened[1][: sealing.KEY_BYTES]


def _locator(key: bytes, subject: bytes) -> bytes:
    return subject[:1] + sealing.keyed_digest(key, subject)


class Directory:
    """Names become subjects, which never change, and those become locators, which do."""

    def __init__(self, naming_key: bytes, store_secret: bytes) -> None:
        self._naming_key = naming_key
        locating_key = sealing.derive(store_secret, b"", b"LocatorKey")
        self._sealing_key = sealing.derive(store_secret, b"", b"EntryKey")
        self.public_vault_key = sealing.derive(store_secret, b"", b"PublicKey")
        self.locator = lru_cache(_LOCATORS_KEPT)(partial(_locator, locating_key))

    def subject(self, kind: bytes, *names: str) -> bytes:
        message = sealing.frame(kind, *map(codec.utf8, names))
        return kind + sealing.keyed_digest(self._naming_key, message)

    def seal(self, entry: Entry) -> tuple[bytes, bytes]:
        """The entry's locator and box."""
        locator = self.locator(entry.subject)
        context = sealing.context("entry", locator)
        return locator, sealing.seal(self._sealing_key, entry.encoded, context)

    def open(self, locator: bytes, box: bytes) -> Entry:
        context = sealing.context("entry", locator)
        entry = Entry.decode(bytes(sealing.unseal(self._sealing_key, box, context)))
        if self.locator(entry.subject) != locator:
            raise IntegrityError("a directory entry is filed under another name")
        return entry
