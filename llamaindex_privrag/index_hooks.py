"""What `VectorStoreIndex` gets wrong around a vault, in calls that never reach the store.

Each hook runs LlamaIndex's own method, and does more only where a vault is involved.
"""

from asyncio import to_thread
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

from llama_index.core.indices import MultiModalVectorStoreIndex, VectorStoreIndex
from llama_index.core.retrievers import VectorIndexRetriever

from llamaindex_privrag.docstore import Docstore
from llamaindex_privrag.vector_store import PrivRAGVectorStore
from privrag import InvalidTypeError

Method = Callable[..., Any]


def _refusing_an_ignored_store(init: Method) -> Method:
    """An index has no `vector_store=`. It takes one silently, and builds a plaintext store."""

    @wraps(init)
    def hooked(index: VectorStoreIndex, /, *args: Any, **kwargs: Any) -> None:
        if isinstance(given := kwargs.get("vector_store"), PrivRAGVectorStore):
            used = getattr(kwargs.get("storage_context"), "vector_store", None)
            if not isinstance(used, PrivRAGVectorStore) or used.client is not given.client:
                raise InvalidTypeError(
                    "an index ignores vector_store=, so nothing would reach the vault: "
                    "pass storage_context=llamaindex_privrag.storage_context(vault)"
                )
        init(index, *args, **kwargs)

    return hooked


def _keeping_the_context(from_vector_store: Method) -> Method:
    """`from_vector_store` swaps the storage context that it is given for a plaintext one."""

    @wraps(from_vector_store)
    def hooked(kind: Any, /, vector_store: Any, embed_model: Any = None, **kwargs: Any) -> Any:
        docstore = getattr(kwargs.get("storage_context"), "docstore", None)
        if not (isinstance(docstore, Docstore) and isinstance(vector_store, PrivRAGVectorStore)):
            return from_vector_store(kind, vector_store, embed_model, **kwargs)
        context = kwargs["storage_context"] = copy(kwargs["storage_context"])
        context.vector_stores = {**context.vector_stores, "default": vector_store}
        structs = context.index_store.index_structs()
        known = (struct for struct in structs if type(struct) is kind.index_struct_cls)
        kwargs.setdefault("index_struct", next(known, None))
        return kind(nodes=[], embed_model=embed_model, **kwargs)

    return hooked


def _keeping_the_hits(init: Method) -> Method:
    """A retriever swaps each hit but a text node for the docstore's copy, which may be stale."""

    @wraps(init)
    def hooked(retriever: Any, /, *args: Any, **kwargs: Any) -> None:
        init(retriever, *args, **kwargs)
        if isinstance(getattr(retriever, "_vector_store", None), PrivRAGVectorStore):
            retriever._determine_nodes_to_fetch = lambda result: []

    return hooked


def _unrestricted(as_retriever: Method) -> Method:
    """`as_retriever()` restricts every query to the ids that the index tracks at that moment.

    Over a store that keeps text those are only its image and index nodes, and never a public one.
    """

    @wraps(as_retriever)
    def hooked(index: VectorStoreIndex, /, **kwargs: Any) -> Any:
        retriever = as_retriever(index, **kwargs)
        if isinstance(index.vector_store, PrivRAGVectorStore):
            retriever._node_ids = None
        return retriever

    return hooked


def _forget_document(
    docstore: Docstore, ref_doc_id: str, delete_from_docstore: bool = False, **_: Any
) -> None:
    if delete_from_docstore:
        docstore.delete_ref_doc(ref_doc_id, raise_error=False)
        docstore.delete_document(ref_doc_id, raise_error=False)


def _forget_nodes(
    docstore: Docstore, node_ids: list[str] | None, delete_from_docstore: bool = False, **_: Any
) -> None:
    if delete_from_docstore:
        for node_id in filter(docstore.document_exists, node_ids or ()):
            docstore.delete_document(node_id, raise_error=False)


def _hook_delete(name: str, forget: Method) -> None:
    """Over a store that keeps text, an index ignores `delete_from_docstore=True`."""
    delete, adelete = getattr(VectorStoreIndex, name), getattr(VectorStoreIndex, f"a{name}")

    @wraps(delete)
    def hooked(index: VectorStoreIndex, /, *args: Any, **kwargs: Any) -> None:
        delete(index, *args, **kwargs)
        if isinstance(index.docstore, Docstore):
            forget(index.docstore, *args, **kwargs)

    @wraps(adelete)
    async def ahooked(index: VectorStoreIndex, /, *args: Any, **kwargs: Any) -> None:
        await adelete(index, *args, **kwargs)
        if isinstance(index.docstore, Docstore):
            await to_thread(forget, index.docstore, *args, **kwargs)

    setattr(VectorStoreIndex, name, hooked)
    setattr(VectorStoreIndex, f"a{name}", ahooked)


def install() -> None:
    index: Any = VectorStoreIndex
    retriever: Any = VectorIndexRetriever
    index.__init__ = _refusing_an_ignored_store(index.__init__)
    index.from_vector_store = classmethod(_keeping_the_context(index.from_vector_store.__func__))
    retriever.__init__ = _keeping_the_hits(retriever.__init__)
    kinds: list[Any] = [index, MultiModalVectorStoreIndex]
    for kind in kinds:
        kind.as_retriever = _unrestricted(kind.as_retriever)
    _hook_delete("delete_ref_doc", _forget_document)
    _hook_delete("delete_nodes", _forget_nodes)
