"""A docstore and an index store that stay true to the vault's nodes.

`refresh_ref_docs` and `IngestionPipeline` skip a document whose hash is in the docstore. But
LlamaIndex records a hash before the nodes exist, and leaves it when they are deleted. Here a hash
counts only while its nodes are stored, whatever failed or removed them.
"""

import threading
from asyncio import to_thread
from collections.abc import Iterable, Sequence

from llama_index.core.callbacks.base import global_stack_trace_ids
from llama_index.core.data_structs.data_structs import IndexDict, IndexStruct
from llama_index.core.schema import BaseNode
from llama_index.core.storage.docstore.keyval_docstore import KVDocumentStore
from llama_index.core.storage.index_store.keyval_index_store import KVIndexStore
from llama_index.core.storage.index_store.utils import index_struct_to_json
from llama_index.core.storage.kvstore.types import DEFAULT_BATCH_SIZE, DEFAULT_COLLECTION

from llamaindex_privrag import tracked
from llamaindex_privrag.kv_store import PrivRAGKVStore, Value
from llamaindex_privrag.nodes import DOCUMENT
from privrag import Vault

_HASHES = "docstore/metadata"
_INDEXED = "indexed"
"""In a hash's entry: the vault held nodes of this document when it was recorded."""
_UNKNOWN = "unknown"
"""Differs from every hash, so the document's nodes are replaced and not added a second time."""
_BUILDING = "index_construction"
_COUNTED_SINGLY = 16


def _indexed(vault: Vault, doc_ids: Iterable[str]) -> set[str]:
    """Which of the documents have nodes in the vault."""
    wanted = list(doc_ids)
    if len(wanted) <= _COUNTED_SINGLY:
        return {id_ for id_ in wanted if vault.count({DOCUMENT: id_})}
    found = {chunk.metadata[DOCUMENT] for chunk in vault.chunks({DOCUMENT: {"$exists": True}})}
    return found.intersection(wanted)


class _Entries(PrivRAGKVStore):
    def put_all(
        self,
        kv_pairs: list[tuple[str, Value]],
        collection: str = DEFAULT_COLLECTION,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> None:
        if collection == _HASHES:
            ids = _indexed(self._vault, (k for k, entry in kv_pairs if "ref_doc_id" not in entry))
            kv_pairs = [(k, {**entry, _INDEXED: k in ids}) for k, entry in kv_pairs]
        if kv_pairs:
            super().put_all(kv_pairs, collection)


class _Held(threading.local):
    """The hashes of one `from_documents` call, and the stack of traces that it runs under."""

    traces: list[str] | None = None
    hashes: dict[str, str]


class Docstore(KVDocumentStore):
    def __init__(self, vault: Vault) -> None:
        super().__init__(_Entries(vault))
        self._vault = vault
        self._held = _Held()

    def set_document_hash(self, doc_id: str, doc_hash: str) -> None:
        """`from_documents` calls this for each document first: those wait for `index_built`."""
        held, traces = self._held, global_stack_trace_ids.get()
        if traces[-1:] != [_BUILDING]:
            super().set_document_hash(doc_id, doc_hash)
            return
        if held.traces is not traces:
            held.traces, held.hashes = traces, {}
        held.hashes[doc_id] = doc_hash

    def index_built(self) -> None:
        """Record the waiting hashes in one write. Those of a build that failed are dropped."""
        held = self._held
        if held.traces is not None:
            if global_stack_trace_ids.get() == [*held.traces, _BUILDING]:
                self.set_document_hashes(held.hashes)
            held.traces, held.hashes = None, {}

    def get_document_hash(self, doc_id: str) -> str | None:
        entry = self._kvstore.get(doc_id, _HASHES)
        if entry is None:
            orphaned = _indexed(self._vault, [doc_id]) and not self.ref_doc_exists(doc_id)
            return _UNKNOWN if orphaned else None
        gone = entry.get(_INDEXED) and not _indexed(self._vault, [doc_id])
        return None if gone else entry.get("doc_hash")

    def get_all_document_hashes(self) -> dict[str, str]:
        entries = self._kvstore.get_all(_HASHES)
        expected = {id_ for id_, entry in entries.items() if entry.get(_INDEXED)}
        gone = expected - _indexed(self._vault, expected)
        return {entry["doc_hash"]: id_ for id_, entry in entries.items() if id_ not in gone}

    async def aget_document_hash(self, doc_id: str) -> str | None:
        return await to_thread(self.get_document_hash, doc_id)

    async def aget_all_document_hashes(self) -> dict[str, str]:
        return await to_thread(self.get_all_document_hashes)

    async def async_add_documents(
        self,
        docs: Sequence[BaseNode],
        allow_update: bool = True,
        batch_size: int | None = None,
        store_text: bool = True,
    ) -> None:
        """The base class would serialise every node on the event loop."""
        await to_thread(self.add_documents, docs, allow_update, batch_size, store_text)


class IndexStore(KVIndexStore):
    def __init__(self, vault: Vault, docstore: Docstore) -> None:
        super().__init__(PrivRAGKVStore(vault))
        self._docstore = docstore

    def add_index_struct(self, index_struct: IndexStruct) -> None:
        """An index calls this whenever it is loaded or used to write, mostly with no change."""
        self._docstore.index_built()
        if isinstance(index_struct, IndexDict):
            tracked.mark(index_struct.nodes_dict)
        id_, value = index_struct.index_id, index_struct_to_json(index_struct)
        if self._kvstore.get(id_, self._collection) != value:
            self._kvstore.put(id_, value, self._collection)

    async def async_add_index_struct(self, index_struct: IndexStruct) -> None:
        await to_thread(self.add_index_struct, index_struct)
