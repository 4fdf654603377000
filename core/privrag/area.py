"""Named key-value areas inside a vault."""

from collections.abc import Iterable, Mapping
from typing import Any

from privrag import inputs
from privrag.engine.access import Access
from privrag.opaque import Opaque


class Area(Opaque):
    """String keys and their values, both encrypted, with the guarantees of the vault's chunks.

    A value is anything that metadata may hold. An area is loaded only when it is used, and never
    shows in searches or counts. Get one with `vault.area(name)`.
    """

    __slots__ = ("_access", "name")

    def __init__(self, access: Access, name: str) -> None:
        self._access = access
        self.name = name

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """The entries for those of the keys that exist."""
        wanted = inputs.strings(keys, "keys")
        with self._access.reading(self.name) as table:
            records = map(table.record, table.rows_of(wanted)) if table else ()
            return {key: value for key, value in records}  # noqa: C416

    def items(self) -> dict[str, Any]:
        """Every entry, in no particular order."""
        with self._access.reading(self.name) as table:
            batches = table.scan() if table else ()
            return {key: value for _, records in batches for key, value in records}

    def keys(self) -> list[str]:
        with self._access.reading(self.name) as table:
            return list(table.rows_by_id()) if table else []

    def put(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Add or replace entries: all of them or none."""
        batch = inputs.entries(items)
        self._access.write(self.name, lambda table: table.rows_of(batch.ids), batch)

    def delete(self, keys: Iterable[str]) -> int:
        """Remove entries, and return how many there were."""
        doomed = inputs.strings(keys, "keys")
        return self._access.write(self.name, lambda table: table.rows_of(doomed))

    def clear(self) -> int:
        return self._access.write(self.name, None)
