"""A vault's areas as a LlamaIndex key-value store."""

from asyncio import to_thread
from typing import Any

from llama_index.core.storage.kvstore.types import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_COLLECTION,
    BaseKVStore,
)

from llamaindex_privrag.vector_store import checked_vault
from privrag import Area, InvalidTypeError, Vault

Value = dict[str, Any]


class PrivRAGKVStore(BaseKVStore):
    """Encrypted keys and values, for what LlamaIndex would keep in plaintext beside the store.

    Give it to `IngestionCache(cache=...)`, to an embedding model as `embeddings_cache`, or to
    `KVDocumentStore` and `KVIndexStore`. Each collection is an area, and each write is durable.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = checked_vault(vault)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def _area(self, collection: str) -> Area:
        if not isinstance(collection, str):
            raise InvalidTypeError(f"collection must be a string, not {type(collection).__name__}")
        return self._vault.area(f"llamaindex/{collection}")

    def put(self, key: str, val: Value, collection: str = DEFAULT_COLLECTION) -> None:
        self.put_all([(key, val)], collection)

    def put_all(
        self,
        kv_pairs: list[tuple[str, Value]],
        collection: str = DEFAULT_COLLECTION,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> None:
        """One write, all or none, whatever the batch size."""
        self._area(collection).put(kv_pairs)

    def get(self, key: str, collection: str = DEFAULT_COLLECTION) -> Value | None:
        return self._area(collection).get([key]).get(key)

    def get_all(self, collection: str = DEFAULT_COLLECTION) -> dict[str, Value]:
        return self._area(collection).items()

    def delete(self, key: str, collection: str = DEFAULT_COLLECTION) -> bool:
        return self._area(collection).delete([key]) > 0

    def clear(self, collection: str = DEFAULT_COLLECTION) -> None:
        """Empty a collection in one write."""
        self._area(collection).clear()

    async def aput(self, key: str, val: Value, collection: str = DEFAULT_COLLECTION) -> None:
        await to_thread(self.put, key, val, collection)

    async def aput_all(
        self,
        kv_pairs: list[tuple[str, Value]],
        collection: str = DEFAULT_COLLECTION,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> None:
        await to_thread(self.put_all, kv_pairs, collection)

    async def aget(self, key: str, collection: str = DEFAULT_COLLECTION) -> Value | None:
        return await to_thread(self.get, key, collection)

    async def aget_all(self, collection: str = DEFAULT_COLLECTION) -> dict[str, Value]:
        return await to_thread(self.get_all, collection)

    async def adelete(self, key: str, collection: str = DEFAULT_COLLECTION) -> bool:
        return await to_thread(self.delete, key, collection)
