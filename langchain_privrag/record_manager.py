"""The records of LangChain's indexing API, in an area of a vault."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from math import inf
from typing import Any

from langchain_core.indexing import RecordManager

from langchain_privrag.arguments import checked_vault, listed
from privrag import InvalidValueError, Vault

_READ_AT_ONCE = 1_000


def _group(group_id: object) -> str | None:
    return None if group_id is None else str(group_id)


class PrivRAGRecordManager(RecordManager):
    """Keeps `index()`'s source names and content hashes encrypted, beside the chunks they track.

    It needs no `create_schema()`. When a chunk leaves the vault by another way than `index()`,
    such as `clear()`, the next `index()` adds it again.

    A key's entry is [group, time of the last update, whether the vault then held that chunk].
    """

    def __init__(self, vault: Vault, namespace: str = "default") -> None:
        super().__init__(namespace)
        self._vault = checked_vault(vault)
        self._area = vault.area(f"langchain/records/{namespace}")
        self._older: tuple[float, dict[int, set[str]]] = (-inf, {})

    def create_schema(self) -> None:
        """There is nothing to create."""

    def get_time(self) -> float:
        return time.time()

    def _held(self, keys: Iterable[str]) -> set[str]:
        return {chunk.id for chunk in self._vault.get(keys)}

    def update(
        self,
        keys: Sequence[str],
        *,
        group_ids: Sequence[str | None] | None = None,
        time_at_least: float | None = None,
    ) -> None:
        keys = listed(keys, "keys")
        groups = [None] * len(keys) if group_ids is None else listed(group_ids, "group_ids")
        if len(groups) != len(keys):
            raise InvalidValueError(f"got {len(keys)} keys but {len(groups)} group_ids")
        now = self.get_time()
        if time_at_least is not None and now < time_at_least:
            raise InvalidValueError("time_at_least is in the future: was the clock set back?")
        # A chunk that was deleted since its record was read must still count as lost.
        held = self._held(keys) | {key for key, entry in self._area.get(keys).items() if entry[2]}
        pairs = zip(keys, groups, strict=True)
        self._area.put([(key, [_group(group), now, key in held]) for key, group in pairs])
        if now < self._older[0]:
            self._older = (-inf, {})

    def exists(self, keys: Sequence[str]) -> list[bool]:
        keys = listed(keys, "keys")
        entries = self._area.get(keys)
        held = self._held(entries.keys())
        return [key in held or (key in entries and not entries[key][2]) for key in keys]

    def list_keys(
        self,
        *,
        before: float | None = None,
        after: float | None = None,
        group_ids: Sequence[str] | None = None,
        limit: int | None = None,
    ) -> list[str]:
        groups = None if group_ids is None else set(map(_group, listed(group_ids, "group_ids")))
        low, high = -inf if after is None else after, inf if before is None else before
        past = high <= self.get_time()
        entries = self._entries_before(high, groups) if past else self._area.items().items()
        keys = (
            key
            for key, (group, updated, _) in entries
            if low < updated < high and (groups is None or group in groups)
        )
        return list(islice(keys, limit))

    def _entries_before(
        self, moment: float, groups: set[str | None] | None
    ) -> Iterator[tuple[str, Any]]:
        """The entries that may be older than a past moment.

        `index()` asks after every batch, with the same moment. No entry can become older, so one
        scan finds all candidates, and later calls read only those of their groups.
        """
        known, by_group = self._older
        if known != moment:
            by_group = defaultdict(set)
            for key, (group, updated, _) in self._area.items().items():
                if updated < moment:
                    by_group[hash(group)].add(key)
            self._older = moment, by_group
        wanted = list(by_group) if groups is None else map(hash, groups)
        sets = [by_group[group] for group in wanted if group in by_group]
        candidates = chain.from_iterable([(key, keys) for key in list(keys)] for keys in sets)
        while batch := dict(islice(candidates, _READ_AT_ONCE)):
            entries = self._area.get(list(batch))
            for key, keys in batch.items():
                if key in entries and entries[key][1] < moment:
                    yield key, entries[key]
                else:
                    keys.discard(key)

    def delete_keys(self, keys: Sequence[str]) -> None:
        self._area.delete(keys)

    async def acreate_schema(self) -> None:
        """There is nothing to create."""

    async def aget_time(self) -> float:
        return self.get_time()

    async def aupdate(self, keys: Sequence[str], **kwargs: Any) -> None:
        await asyncio.to_thread(self.update, keys, **kwargs)

    async def aexists(self, keys: Sequence[str]) -> list[bool]:
        return await asyncio.to_thread(self.exists, keys)

    async def alist_keys(self, **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.list_keys, **kwargs)

    async def adelete_keys(self, keys: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_keys, keys)
