"""How one handle reaches a vault. Its right is checked again whenever the entry changes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from privrag.crypto.credentials import Credential
from privrag.engine.amendment import Amendment
from privrag.engine.cache import Cache
from privrag.engine.directory import PUBLIC, USER, Entry, open_trapdoor
from privrag.engine.head import Snapshot
from privrag.engine.state import Removal, State
from privrag.engine.table import Table
from privrag.errors import AuthenticationError, ClosedError, IntegrityError
from privrag.inputs import Batch


class Access(ABC):
    """Use it inside `with access.store:`."""

    parent: "PrivateAccess | None" = None
    """The vault through which a group was opened."""

    def __init__(self, cache: Cache, state: State) -> None:
        self.cache = cache
        self.store = cache.store
        self.state = state
        self.closed = False
        self.admitted: bytes | None = None
        """The digest of the last entry that let this handle in."""

    @abstractmethod
    def key(self, entry: Entry | None) -> bytes:
        """The vault key, if this entry lets the handle in."""

    def check_may_write(self, entry: Entry) -> None:  # noqa: B027
        """Raise if the handle is read-only."""

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("this handle is closed")
        self.state.check_open()

    def admit(self, entry: Entry | None) -> bytes:
        known = self.state.snapshot
        if entry and known and entry.digest == self.admitted == known.entry.digest:
            return known.key
        try:
            key = self.key(entry)
        except AuthenticationError:
            if self.admitted:  # what the handle could read before may be read no longer
                self.admitted = None
                self.cache.evict(self.state)
            raise
        self.admitted = entry.digest if entry else None
        return key

    def _ready(self, tag: object, area: str | None) -> tuple[Snapshot, Table | None] | None:
        snapshot = self.state.snapshot
        if snapshot is None or snapshot.tag != tag or snapshot.entry.digest != self.admitted:
            return None
        if area is None or (area_head := snapshot.head.areas.get(area)) is None:
            return snapshot, None
        table = self.state.current(area_head, area)
        return None if table is None else (snapshot, table)

    def _bring_up_to(
        self, tags: dict[bytes, object], area: str | None
    ) -> tuple[Snapshot, Table | None]:
        self.check_open()
        known = self.state.snapshot
        tag = tags.get(known.entry.vault) if known else None
        if ready := self._ready(tag, area):
            return ready
        with self.state.mutex:
            return self._ready(tag, area) or self.state.sync(self.store.tables, self.admit, area)

    def snapshot(self) -> Snapshot:
        ((snapshot, _),) = refresh([self], None)
        self.cache.used(self.state)
        return snapshot

    @contextmanager
    def reading(self, area: str) -> Iterator[Table | None]:
        with self.store, Reading([self], area) as (table,):
            yield table

    def write(self, area: str, removal: Removal | None, added: Batch | None = None) -> int:
        def admit(entry: Entry | None) -> bytes:
            key = self.admit(entry)
            if entry:
                self.check_may_write(entry)
            return key

        with self.store:
            self.check_open()
            if self.parent:
                self.parent.snapshot()
            try:
                with self.state.mutex:
                    return self.state.write(
                        admit, area, removal, added if added and added.ids else None
                    )
            finally:
                self.cache.used(self.state)

    def open_in(self, amendment: Amendment) -> Snapshot:
        """Lock the vault, and read it as the database has it now."""
        self.check_open()
        return amendment.open(self.state.subject, self.key, self.state.snapshot)


def refresh(accesses: Sequence[Access], area: str | None) -> list[tuple[Snapshot, Table | None]]:
    """Bring the vaults up to date. While none has changed, that takes one small read."""
    parents = [access.parent for access in accesses if access.parent]
    known = [access.state.snapshot for access in (*parents, *accesses)]
    vaults = [snapshot.entry.vault for snapshot in known if snapshot]
    tags = accesses[0].store.tables.head_tags(vaults) if vaults else {}
    for parent in parents:
        parent._bring_up_to(tags, None)
    return [access._bring_up_to(tags, area) for access in accesses]


class Reading:
    """The up-to-date tables of one area in several vaults, held still. None if it is empty."""

    def __init__(self, accesses: Sequence[Access], area: str) -> None:
        self._accesses = accesses
        self._area = area
        self._held: list[Table] = []

    def __enter__(self) -> list[Table | None]:
        try:
            tables = [table for _, table in refresh(self._accesses, self._area)]
            for table in sorted(filter(None, tables), key=id):  # one order, so no deadlock
                table.share()
                self._held.append(table)
        except BaseException:
            self.__exit__()
            raise
        return tables

    def __exit__(self, *exception: object) -> None:
        for table in self._held:
            table.lock.unshare()
        for access in self._accesses:  # only now, as reading may have built an index
            access.cache.used(access.state)


class PublicAccess(Access):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache, cache.state(cache.store.directory.subject(PUBLIC)))

    def key(self, entry: Entry | None) -> bytes:
        if entry is None:
            raise IntegrityError("the public corpus's directory entry is missing")
        return self.store.directory.public_vault_key


class PrivateAccess(Access):
    """Lasts as long as the trapdoor that it was opened with stays in the entry."""

    def __init__(self, cache: Cache, user: str) -> None:
        super().__init__(cache, cache.state(cache.store.directory.subject(USER, user)))
        self.user = user
        self.trapdoor = b""

    def key(self, entry: Entry | None) -> bytes:
        key = self.state.keys.get(self.trapdoor)
        self.state.check_open()
        if entry is None or key is None or self.trapdoor not in entry.trapdoors.values():
            raise AuthenticationError(
                "the credential that opened this handle no longer opens the vault: it was "
                "removed, or the vault was re-keyed or erased"
            )
        return key

    def hold(self, trapdoor: bytes, key: bytes) -> None:
        self.state.keys[trapdoor] = key
        self.trapdoor = trapdoor

    def unlock(self, credential: Credential) -> None:
        """Check the credential against the current entry, even if the vault is already open."""

        def admit(entry: Entry | None) -> bytes:
            opened = open_trapdoor(credential, entry)
            if entry is None or opened is None:
                raise AuthenticationError("unknown user or wrong credential")
            self.hold(*opened)
            self.admitted = entry.digest
            return opened[1]

        if known := self._unchanged():
            admit(known.entry)
        else:
            with self.state.mutex:
                self.state.sync(self.store.tables, admit, None)
        self.cache.used(self.state)

    def _unchanged(self) -> Snapshot | None:
        known = self.state.snapshot
        if known is None:
            return None
        seen, vault = self.store.seen(self.state.subject), known.entry.vault
        current = self.store.tables.head_tags([vault]).get(vault) == known.tag
        return known if current and seen == self.store.checkpoint_of(known) else None
