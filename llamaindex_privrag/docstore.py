"""A docstore that stays true to the vault's nodes.

`refresh_ref_docs` and `IngestionPipeline` skip a document whose hash is in the docstore. But
LlamaIndex records a hash before the nodes exist, and leaves it when they are deleted. Here a hash
counts only while its nodes are stored, whatever failed or removed them.
"""

import threading
from asyncio import to_thread
from collections.abc import Callable, Iterable, Sequence

from llama_index.core.callbacks.base import global_stack_trace_ids
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.schema import BaseNode
from llama_index.core.storage.docstore.keyval_docstore import KVDocumentStore
from llama_index.core.storage.kvstore.types import DEFAULT_BATCH_SIZE, DEFAULT_COLLECTION

from llamaindex_privrag.kv_store import PrivRAGKVStore, Value
from llamaindex_privrag.nodes import DOCUMENT, subclasses
from privrag import Area, Vault

_HASHES = "docstore/metadata"
_INDEXED = "indexed"
"""In a hash's entry: the vault held nodes of this document when it was recorded."""
_UNKNOWN = "unknown"
"""Differs from every hash, so the document's nodes are replaced and not added a second time."""
_BUILDING, _INSERTING = "index_construction", "insert_nodes"
"""LlamaIndex's names for the traces of these calls. Each ends by storing the index's struct."""
_COUNTED_SINGLY = 16


def _indexed(vault: Vault, doc_ids: Iterable[str]) -> set[str]:
    """Which of the documents have nodes in the vault."""
    wanted = list(doc_ids)
    if len(wanted) <= _COUNTED_SINGLY:
        return {id_ for id_ in wanted if vault.count({DOCUMENT: id_})}
    found = {chunk.metadata[DOCUMENT] for chunk in vault.chunks({DOCUMENT: {"$exists": True}})}
    return found.intersection(wanted)


def _in_pipeline() -> bool:
    """A span's id is the object's class, a dot, the method, a dash and a UUID."""
    name, _, method = (active_span_id.get() or "").partition(".")
    kinds = IngestionPipeline, *subclasses(IngestionPipeline)
    return method.startswith(("run-", "arun-")) and any(name == kind.__name__ for kind in kinds)


class _Entries(PrivRAGKVStore):
    def __init__(self, vault: Vault, before_use: Callable[[], None]) -> None:
        super().__init__(vault)
        self._before_use = before_use

    def _area(self, collection: str) -> Area:
        self._before_use()
        return super()._area(collection)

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
    """What an index has given this thread's docstore piece by piece, to be written in one go."""

    def __init__(self) -> None:
        self.nodes: list[BaseNode] = []
        self.hashes: dict[str, str] = {}
        self.traces: list[str] | None = None
        """The stack of traces of the `from_documents` call that gave the hashes."""


class Docstore(KVDocumentStore):
    def __init__(self, vault: Vault) -> None:
        super().__init__(_Entries(vault, before_use=self._write_nodes))
        self._vault = vault
        self._held = _Held()

    def add_documents(
        self,
        docs: Sequence[BaseNode],
        allow_update: bool = True,
        batch_size: int | None = None,
        store_text: bool = True,
    ) -> None:
        """A vector index adds nodes one by one: those wait for `index_written` or another use."""
        indexing = global_stack_trace_ids.get()[-1:] in ([_BUILDING], [_INSERTING])
        if indexing and allow_update and store_text and len(docs) == 1:
            self._held.nodes += docs
        else:
            super().add_documents(docs, allow_update, batch_size, store_text)

    def _write_nodes(self) -> None:
        nodes, self._held.nodes = self._held.nodes, []
        if nodes:
            super().add_documents(nodes)

    def set_document_hash(self, doc_id: str, doc_hash: str) -> None:
        """`from_documents` calls this for each document first: those wait for `index_written`.

        A pipeline that looks for duplicates does too, and records them again once it is done.
        """
        if _in_pipeline():
            return
        held, traces = self._held, global_stack_trace_ids.get()
        if traces[-1:] != [_BUILDING]:
            super().set_document_hash(doc_id, doc_hash)
            return
        if held.traces is not traces:
            held.traces, held.hashes = traces, {}
        held.hashes[doc_id] = doc_hash

    def index_written(self) -> None:
        """Write what has waited. The hashes of a build that failed are dropped."""
        self._write_nodes()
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

    async def aset_document_hash(self, doc_id: str, doc_hash: str) -> None:
        if not _in_pipeline():
            await super().aset_document_hash(doc_id, doc_hash)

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
        await to_thread(super().add_documents, docs, allow_update, batch_size, store_text)
