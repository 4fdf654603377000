"""What this process holds of one vault. All handles on the vault share it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import starmap
from typing import TypeAlias

from privrag import limits
from privrag.engine.head import CHUNKS, AreaHead, Snapshot
from privrag.engine.layout import Layout
from privrag.engine.loading import read_stream
from privrag.engine.locks import FairLock
from privrag.engine.pages import Opened
from privrag.engine.paging import new_area, write_change
from privrag.engine.store import Admit, Store
from privrag.engine.table import Table
from privrag.errors import InvalidValueError, PrivRAGError
from privrag.inputs import Batch
from privrag.storage.tables import StoredPage, Tables, Wanted

Removal: TypeAlias = Callable[[Table], Sequence[int]]
"""Chooses the distinct rows to remove, once the table is up to date and locked."""

View: TypeAlias = tuple[Snapshot, Table | None]
"""A vault at one moment, and the table of one of its areas, unless that is empty."""

_BASE_BYTES = 36 << 10
_PAGES_WORTH_A_TRIM = 8


class State:
    """Hold `mutex` to call a method that changes it. Dropping `tables` is safe at any time."""

    def __init__(self, store: Store, subject: bytes) -> None:
        self.store = store
        self.subject = subject
        self.mutex = FairLock()
        self.snapshot: Snapshot | None = None
        self.tables: dict[str, Table] = {}
        self.keys: dict[bytes, bytes] = {}
        """The vault key behind each trapdoor that a handle was opened with."""
        self.proven: dict[bytes, bytes] = {}
        """The trapdoor that each key has opened, by the key's fingerprint."""
        self.openers: set[bytes] = set()
        """For a group, the subjects of the users who opened it."""
        self.ended: tuple[type[PrivRAGError], str] | None = None

    @property
    def nbytes(self) -> int:
        return _BASE_BYTES + sum([table.nbytes for table in list(self.tables.values())])

    def end(self, error: type[PrivRAGError], message: str) -> None:
        self.ended = error, message
        self.snapshot, self.tables, self.keys, self.proven = None, {}, {}, {}

    def check_open(self) -> None:
        if self.ended:
            raise self.ended[0](self.ended[1])

    def ready(self, snapshot: Snapshot, name: str | None) -> View | None:
        """The view of an area, if what is in memory is enough for it."""
        if name is None or (area := snapshot.head.areas.get(name)) is None:
            return snapshot, None
        table = self.tables.get(name)
        return (snapshot, table) if table and table.area.digest == area.digest else None

    def unchanged(self, tables: Tables) -> Snapshot | None:
        """The snapshot in memory, if both the database and the checkpoint still agree with it."""
        known = self.snapshot
        if known is None or self.store.seen(self.subject) != self.store.checkpoint_of(known):
            return None
        locator = self.store.directory.locator(self.subject)
        return known if tables.head_tag(locator) == known.tag else None

    def _caught_up(self, tables: Tables, admit: Admit, name: str | None) -> View:
        if known := self.unchanged(tables):
            admit(known.entry)
            if ready := self.ready(known, name):
                return ready
        return self.sync(tables, admit, name)

    def sync(self, tables: Tables, admit: Admit, name: str | None) -> View:
        """Catch up with the database: the head, and the named area's table unless it is empty."""
        while True:
            self.check_open()
            known, table = self.snapshot, None if name is None else self.tables.get(name)
            wanted = _guess(known, name, table)
            with self.store.read(tables, self.subject, admit, known, wanted) as (snapshot, pages):
                self._adopt(snapshot)
                if name is None or (area := snapshot.head.areas.get(name)) is None:
                    return snapshot, None
                if wanted and wanted.area == area.origin:
                    return snapshot, self.load(snapshot, name, table, pages)

    def lacking(self, name: str) -> tuple[bytes, bytes] | None:
        """The vault and origin of an area, if it is small and not in memory."""
        if name in self.tables or (snapshot := self.snapshot) is None:
            return None
        area = snapshot.head.areas.get(name)
        return None if area is None or area.large else (snapshot.entry.vault, area.origin)

    def _adopt(self, snapshot: Snapshot) -> None:
        for name, table in list(self.tables.items()):
            area = snapshot.head.areas.get(name)
            if area is None or area.origin != table.area.origin:
                self.tables.pop(name, None)
        self.snapshot = snapshot

    def load(
        self, snapshot: Snapshot, name: str, table: Table | None, stream: Iterable[StoredPage]
    ) -> Table:
        area, version = snapshot.head.areas[name], snapshot.head.version
        scheme = snapshot.scheme(area.origin)
        if table is None:
            table = Table(area, version)
            table.fill(read_stream(scheme, area, Layout(), stream, room=table.index.vectors.room))
        elif table.area.digest != area.digest:
            dropped = scheme.dropped(area.listing, table.layout.tags)
            opened = read_stream(scheme, area, table.layout, stream, dropped)
            pages = list(starmap(table.only_new, opened))
            table = self._update(name, table, pages, dropped, snapshot)
        self.tables[name] = table
        return table

    def _update(
        self,
        name: str,
        table: Table,
        pages: list[Opened],
        dropped: Collection[bytes],
        to: Snapshot,
        ids: Sequence[str] = (),
    ) -> Table:
        if len(pages) + len(dropped) >= _PAGES_WORTH_A_TRIM:
            self.store.upkeep.trim()
        try:
            return table.update(to.head.areas[name], to.head.version, pages, dropped, ids)
        except BaseException:
            self.tables.pop(name, None)
            raise

    def write(self, admit: Admit, name: str, removal: Removal | None, added: Batch | None) -> int:
        """Remove rows (all, without `removal`) and add a batch. Returns how many were removed."""
        store = self.store
        if removal and name not in self.tables:  # load it before making other writers wait
            self.sync(store.tables, admit, name)
        with store.database.transaction() as transaction:
            transaction.lock(self.subject)
            tables = Tables(transaction)
            before, table = self._caught_up(tables, admit, name if removal else None)
            areas = dict(before.head.areas)
            old = areas.pop(name, None)
            rows = removal(table) if removal and table else []
            removed = len(rows) if removal or not old else old.records
            if not (removed or added):
                return 0
            if added:
                _check_fit(old, added, removed, len(areas.keys() - {CHUNKS}))
            if old and removed == old.records:
                tables.drop_area(before.entry.vault, old.origin)
                table, rows = None, []
            if added and not table:
                table = Table(new_area(added.vectors.shape[1]), 0)
            if table:
                areas[name], pages, dropped = write_change(tables, before, table, rows, added)
            after = store.append(tables, before, areas=areas)
        if table and not removed:
            store.upkeep.tidy(sum(page.size for page, _ in pages))
        self._adopt(after)
        if table:
            self.tables[name] = self._update(
                name, table, pages, dropped, after, added.ids if added else ()
            )
        if removed:
            store.upkeep.scrub()
        store.remember({self.subject: after})
        return removed


def _guess(known: Snapshot | None, name: str | None, table: Table | None) -> Wanted | None:
    """Which pages to ask for along with the new head, going by the last one."""
    if table:
        return Wanted(table.area.origin, table.version, many=False)
    if known is None or name is None or (area := known.head.areas.get(name)) is None:
        return None
    return Wanted(area.origin, many=area.large)


def _check_fit(area: AreaHead | None, added: Batch, removed: int, other_areas: int) -> None:
    dimension = added.vectors.shape[1]
    if area and dimension != area.dimension:
        raise InvalidValueError(
            f"the new vectors have {dimension} dimensions, but the vault holds vectors of "
            f"{area.dimension}: use one embedding model throughout"
        )
    if (area.records if area else 0) + len(added.ids) - removed > limits.RECORDS:
        raise InvalidValueError(f"a vault or an area may hold at most {limits.RECORDS} records")
    if not area and not dimension and other_areas >= limits.AREAS:
        raise InvalidValueError(f"a vault may have at most {limits.AREAS} areas")
