"""Changes to the directory: creating, re-keying and erasing vaults, and changing their entries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from privrag.crypto import sealing
from privrag.engine.directory import Directory, Entry
from privrag.engine.head import NO_PAST, AreaHead, Head, Snapshot, seal_head
from privrag.engine.layout import Layout
from privrag.engine.loading import read_pages
from privrag.engine.pages import Content
from privrag.engine.paging import AreaWriter
from privrag.engine.store import Admit, Store
from privrag.errors import AlreadyExistsError, InvalidTypeError, StorageError
from privrag.storage.database import Transaction
from privrag.storage.tables import Tables

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the number of records done and the number in all."""


def root_lock(collection: bytes) -> bytes:
    return sealing.digest(b"root", collection)


class Amendment:
    """One transaction, made on what the database holds and not on what is in memory.

    Lock all users in one call, and then their groups, so that amendments never deadlock.
    """

    def __init__(self, store: Store, transaction: Transaction, progress: Progress | None) -> None:
        self.store = store
        self.tables = Tables(transaction)
        self.directory: Directory = store.directory
        """Seals the entries that are written."""
        self.written: dict[bytes, Snapshot | Entry] = {}
        self.removed_data = False
        self._transaction = transaction
        self._progress = progress
        self._done = self._total = 0

    def lock(self, *subjects: bytes) -> None:
        for subject in sorted(subjects):
            self._transaction.lock(subject)

    def entry(self, subject: bytes) -> Entry | None:
        self.lock(subject)
        return self.store.entry(self.tables, subject)

    def open(self, subject: bytes, admit: Admit, known: Snapshot | None = None) -> Snapshot:
        self.lock(subject)
        with self.store.read(self.tables, subject, admit, known) as (snapshot, _):
            return snapshot

    def next_generation(self, subject: bytes, taken: str) -> int:
        """The generation for a new vault. `taken` is the message if there is one already."""
        previous = self.entry(subject)
        if previous and previous.vault:
            raise AlreadyExistsError(taken)
        return previous.generation + 1 if previous else 1

    def put(self, entry: Entry) -> None:
        locator, box = self.directory.seal(entry)
        self.tables.put_entry(locator, self.store.collection, entry.vault, box)

    def create(self, entry: Entry, key: bytes, seeds: list[bytes]) -> Snapshot:
        snapshot, box = seal_head(entry, Head(1, NO_PAST, entry.digest, {}, seeds, []), key)
        self.put(entry)
        self.tables.put_head(entry.vault, 1, snapshot.tag, box)
        self.written[entry.subject] = snapshot
        return snapshot

    def update(
        self, before: Snapshot, entry: Entry, key: bytes | None = None, **head: Any
    ) -> Snapshot:
        """Replace the entry and fields of the head. A new key seals every page again."""
        after = before._replace(entry=entry, key=key or before.key)
        if key is not None:
            areas = before.head.areas
            head["areas"] = {name: self._reseal(before, after, areas[name]) for name in areas}
        self.put(entry)
        self.removed_data = True
        self.written[entry.subject] = snapshot = self.store.append(self.tables, after, **head)
        return snapshot

    def erase(self, entry: Entry) -> None:
        self.tables.drop_vault(entry.vault)
        self.written[entry.subject] = erased = Entry(entry.subject, entry.generation + 1)
        self.put(erased)
        self.removed_data = True

    def expect(self, *snapshots: Snapshot) -> None:
        """Count the vaults that are about to get a new key, for the progress reports."""
        self._total += sum(area.records for s in snapshots for area in s.head.areas.values())

    def _reseal(self, before: Snapshot, after: Snapshot, area: AreaHead) -> AreaHead:
        """Move an area to new addresses under the new key, holding a few pages at a time."""
        vault = before.entry.vault
        moved = area._replace(origin=sealing.new_address())
        writer = AreaWriter(self.tables, after, moved, Layout())
        take = partial(self.tables.page, vault)
        for page, vectors in read_pages(before.scheme(area.origin), area, Layout(), take):
            self.tables.drop_page(vault, page.place.address)
            if len(vectors):
                writer.write(Content(page.serials, page.records(), vectors))
            self._done += len(vectors)
            if self._progress:
                self._progress(self._done, self._total)
        return writer.area()


@contextmanager
def amend(
    store: Store, progress: Progress | None = None, *, root: bool = False
) -> Iterator[Amendment]:
    """With `root`, no other amendment runs at the same time."""
    if progress is not None and not callable(progress):
        raise InvalidTypeError(f"progress must be a function, not {type(progress).__name__}")
    with store.database.transaction() as transaction:
        transaction.lock(root_lock(store.collection), shared=not root)
        amendment = Amendment(store, transaction, progress)
        store.check_root(amendment.tables)
        yield amendment
    if amendment.removed_data:
        store.upkeep.scrub()
    try:
        store.remember(amendment.written)
    except StorageError as error:  # the caller must not throw a new credential away
        raise StorageError(f"the change was made, but privrag {error}") from error
