"""An area of a vault as a LangChain byte store."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

from langchain_core.stores import ByteStore

from langchain_privrag.arguments import checked_vault, listed
from privrag import InvalidTypeError, Vault


class PrivRAGByteStore(ByteStore):
    """Encrypted keys and values, for what LangChain would keep in plaintext beside the store.

    Give it to `ParentDocumentRetriever` or `MultiVectorRetriever` as `byte_store=`, or to
    `CacheBackedEmbeddings.from_bytes_store`. Stores with different namespaces share nothing.
    """

    def __init__(self, vault: Vault, namespace: str = "default") -> None:
        self._area = checked_vault(vault).area(f"langchain/bytes/{namespace}")

    def mget(self, keys: Sequence[str]) -> list[bytes | None]:
        keys = listed(keys, "keys")
        return list(map(self._area.get(keys).get, keys))

    def mset(self, key_value_pairs: Sequence[tuple[str, bytes]]) -> None:
        pairs = listed(key_value_pairs, "key_value_pairs")
        for pair in pairs:
            if not (isinstance(pair, tuple | list) and pair and isinstance(pair[-1], bytes)):
                raise InvalidTypeError(
                    "a byte store takes (key, bytes) pairs: "
                    "give it to a retriever as byte_store=, not as docstore="
                )
        self._area.put(pairs)

    def mdelete(self, keys: Sequence[str]) -> None:
        self._area.delete(keys)

    def yield_keys(self, *, prefix: str | None = None) -> Iterator[str]:
        keys = self._area.keys()
        return (key for key in keys if key.startswith(prefix or ""))

    async def ayield_keys(self, *, prefix: str | None = None) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self.yield_keys, prefix=prefix):
            yield key
