"""An open knowledge base: verified reads of its directory and heads, and appends to them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from privrag.engine import rollback
from privrag.engine.directory import Entry
from privrag.engine.gate import Gate
from privrag.engine.head import Snapshot, open_head, seal_head
from privrag.engine.root import Root
from privrag.engine.upkeep import Upkeep
from privrag.errors import AuthenticationError, ClosedError, IntegrityError
from privrag.storage.checkpoints import Checkpoint, Checkpoints
from privrag.storage.database import Database
from privrag.storage.tables import StoredPage, Tables, Wanted

Admit: TypeAlias = Callable[[Entry | None], bytes]
"""Gives the vault key for the current entry, or raises `AuthenticationError`."""

ROOT = b""
"""The subject of the store secret's checkpoint."""
_NO_HISTORY = 2**62


class Store:
    """Every operation runs inside `with store:`."""

    def __init__(
        self,
        gate: Gate,
        database: Database,
        checkpoints: Checkpoints,
        collection: bytes,
        root: Root,
        sealed_root: bytes,
    ) -> None:
        self.gate = gate
        self.database = database
        self.tables = Tables(database)
        self.checkpoints = checkpoints
        self.collection = collection
        self.upkeep = Upkeep(gate, database)
        self.use(root, sealed_root)

    def use(self, root: Root, sealed_root: bytes) -> None:
        self.root, self.sealed_root, self.directory = root, sealed_root, root.directory()

    def __enter__(self) -> None:
        self.gate.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # After another client replaced the root, everything looks missing or altered.
            if isinstance(error, IntegrityError | AuthenticationError):
                self.check_root(self.tables)
        finally:
            self.gate.__exit__()

    def check_root(self, tables: Tables) -> None:
        row = tables.store(self.collection)
        if row is None or row[1] != self.sealed_root:
            raise ClosedError(
                "the knowledge base was re-keyed, restored or altered while open: open it again"
            ) from None

    def _in_this_era(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        if checkpoint is None or checkpoint.era < self.root.era:
            return None
        if checkpoint.era > self.root.era:
            raise rollback.rolled_back("a later restore has been accepted")
        return checkpoint

    def seen(self, subject: bytes) -> Checkpoint | None:
        """Read this before the database, or an honest writer in between looks like a rollback."""
        return self._in_this_era(self.checkpoints.get(subject))

    def checkpoint_of(self, state: Snapshot | Entry) -> Checkpoint:
        return rollback.checkpoint_of(self.root.era, state)

    def remember(self, states: Mapping[bytes, Snapshot | Entry]) -> None:
        """Save checkpoints, by subject, for states that are committed."""
        self.checkpoints.advance({s: self.checkpoint_of(state) for s, state in states.items()})

    def entry(self, tables: Tables, subject: bytes) -> Entry | None:
        """An entry as far as the master credential can verify it, without its head."""
        seen, locator = self.seen(subject), self.directory.locator(subject)
        with tables.status(locator, _NO_HISTORY) as status:
            entry = None if status.entry is None else self.directory.open(locator, status.entry)
        if seen:
            rollback.check_entry(entry, seen)
        return entry

    def entries(self, tables: Tables, kind: bytes) -> list[Entry]:
        """All entries of a kind, or with `b""` of every kind, erased ones included."""
        checkpoints = self.checkpoints.beginning_with(kind)
        opened = [self.directory.open(*row) for row in tables.entries(self.collection, kind)]
        entries = {entry.subject: entry for entry in opened}
        for subject, checkpoint in checkpoints.items():
            if seen := self._in_this_era(checkpoint):
                rollback.check_entry(entries.get(subject), seen)
        return list(entries.values())

    @contextmanager
    def read(
        self,
        tables: Tables,
        subject: bytes,
        admit: Admit,
        known: Snapshot | None = None,
        wanted: Wanted | None = None,
    ) -> Iterator[tuple[Snapshot, Iterator[StoredPage]]]:
        """A vault's current state, shown to descend from the checkpoint and from `known`."""
        saved, locator = self.seen(subject), self.directory.locator(subject)
        marks = [mark for mark in (saved, known and self.checkpoint_of(known)) if mark]
        after = min([mark.version for mark in marks], default=_NO_HISTORY)
        with tables.status(locator, after, wanted) as status:
            entry = None if status.entry is None else self.directory.open(locator, status.entry)
            for mark in marks:
                rollback.check_entry(entry, mark)
            if entry and not entry.vault and saved != self.checkpoint_of(entry):
                self.remember({subject: entry})
            key = admit(entry)
            if entry is None:
                raise AuthenticationError("there is no such vault")
            snapshot = open_head(entry, status.head, status.head_tag, key)
            for mark in marks:
                rollback.check_head(snapshot, status.history, mark)
            if status.latest_version != snapshot.head.version:
                raise IntegrityError("the vault's head is not the last one in its history")
            if saved != self.checkpoint_of(snapshot):
                self.remember({subject: snapshot})
            yield snapshot, status.pages

    def append(self, tables: Tables, before: Snapshot, **changes: Any) -> Snapshot:
        """Write the head that follows `before`, whose entry and key it is sealed for."""
        head = before.head._replace(
            version=before.head.version + 1, past=before.trail, entry=before.entry.digest, **changes
        )
        snapshot, box = seal_head(before.entry, head, before.key)
        tables.put_head(before.entry.vault, head.version, snapshot.tag, box)
        return snapshot
