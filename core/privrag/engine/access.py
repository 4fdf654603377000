"""How one handle reaches a vault. Its right is checked again whenever the entry changes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from privrag.crypto.credentials import Credential
from privrag.engine.amendment import Amendment
from privrag.engine.cache import Cache
from privrag.engine.directory import PUBLIC, USER, Entry, open_trapdoor
from privrag.engine.head import Snapshot
from privrag.engine.state import Removal, State, View
from privrag.engine.table import Table
from privrag.errors import AuthenticationError, ClosedError, IntegrityError
from privrag.inputs import Batch
from privrag.storage.tables import StoredPage


class _News(NamedTuple):
    """What the database and the state folder say of some vaults.

    Another process may have seen a write that the database has since dropped, so both count.
    """

    checkpoints: Mapping[bytes, object]
    tags: Mapping[bytes, object]


def _ask(
    accesses: Sequence["Access"], area: tuple[bytes, bytes] | None = None
) -> tuple[_News, list[StoredPage]]:
    """The news of the vaults that have a snapshot, and the pages of a small area as of then."""
    snapshots = [access.state.snapshot for access in accesses]
    if not (known := [snapshot.entry for snapshot in snapshots if snapshot]):
        return _News({}, {}), []
    store = accesses[0].store
    checkpoints = store.checkpoints.get_many([entry.subject for entry in known])
    tags, pages = store.tables.head_tags([entry.vault for entry in known], area)
    return _News(checkpoints, tags), pages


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

    def _current(self, news: _News) -> Snapshot | None:
        snapshot = self.state.snapshot
        if (
            snapshot is None
            or snapshot.entry.digest != self.admitted
            or news.tags.get(snapshot.entry.vault) != snapshot.tag
            or news.checkpoints.get(self.state.subject) != self.store.checkpoint_of(snapshot)
        ):
            return None
        return snapshot

    def _bring_up_to(self, news: _News, area: str | None) -> View:
        self.check_open()
        state, snapshot = self.state, self._current(news)
        if snapshot and (ready := state.ready(snapshot, area)):
            return ready
        with state.mutex:
            snapshot = self._current(news)  # another thread may have done the work meanwhile
            if snapshot and (ready := state.ready(snapshot, area)):
                return ready
            return state.sync(self.store.tables, self.admit, area)

    def _ask_and_load(self, accesses: Sequence["Access"], area: str) -> _News:
        """Load a small area from the same read as the news, unless that shows a change."""
        with self.state.mutex:
            self.check_open()
            lacking = self.state.lacking(area)  # another thread may have loaded it meanwhile
            news, pages = _ask(accesses, lacking)
            if lacking and (snapshot := self._current(news)):
                self.state.load(snapshot, area, None, pages)
        return news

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


def refresh(accesses: Sequence[Access], area: str | None) -> list[View]:
    """Bring the vaults up to date. While none has changed, the database gets one small read."""
    parents = [access.parent for access in accesses if access.parent]
    first, everyone = accesses[0], [*parents, *accesses]
    if area is not None and not first.parent and first.state.lacking(area):
        news = first._ask_and_load(everyone, area)
    else:
        news, _ = _ask(everyone)
    for parent in parents:
        parent._bring_up_to(news, None)
    return [access._bring_up_to(news, area) for access in accesses]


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

    def _open_trapdoor(
        self, credential: Credential, entry: Entry | None
    ) -> tuple[bytes, bytes] | None:
        """A key that has opened a trapdoor still in the entry need not open it again."""
        state, fingerprint = self.state, credential._fingerprint()
        trapdoor = state.proven.get(fingerprint or b"", b"")
        if entry and trapdoor in entry.trapdoors.values() and (key := state.keys.get(trapdoor)):
            return trapdoor, key
        opened = open_trapdoor(credential, entry)
        if opened and fingerprint:
            state.proven[fingerprint] = opened[0]
        return opened

    def unlock(self, credential: Credential) -> None:
        """Check the credential against the current entry, even if the vault is already open."""

        def admit(entry: Entry | None) -> bytes:
            opened = self._open_trapdoor(credential, entry)
            if entry is None or opened is None:
                raise AuthenticationError("unknown user or wrong credential")
            self.hold(*opened)
            self.admitted = entry.digest
            return opened[1]

        if known := self.state.unchanged(self.store.tables):
            admit(known.entry)
        else:
            with self.state.mutex:
                self.state.sync(self.store.tables, admit, None)
        self.cache.used(self.state)
