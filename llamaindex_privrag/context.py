"""A storage context that keeps everything in a vault."""

from typing import Any

from llama_index.core import StorageContext
from llama_index.core.graph_stores import SimpleGraphStore, SimplePropertyGraphStore
from llama_index.core.vector_stores import SimpleVectorStore

from llamaindex_privrag.docstore import Docstore
from llamaindex_privrag.index_store import IndexStore
from llamaindex_privrag.vector_store import Include, PrivRAGVectorStore
from privrag import Area, Vault

_AREA = "llamaindex-persisted"
_GRAPH, _PROPERTY_GRAPH, _VECTORS = "graph", "property graph", "vectors/"


class _Context(StorageContext):
    area: Area

    def persist(self, *args: Any, **kwargs: Any) -> None:
        """Write no file: seal the stores that live in memory into the vault.

        Those are the graph stores and the image store. All else is durable already.
        """
        stores: dict[str, object] = {_GRAPH: self.graph_store}
        stores[_PROPERTY_GRAPH] = self.property_graph_store
        stores |= {_VECTORS + name: store for name, store in self.vector_stores.items()}
        in_memory = SimpleGraphStore | SimplePropertyGraphStore | SimpleVectorStore
        self.area.put({k: v.to_dict() for k, v in stores.items() if isinstance(v, in_memory)})


def storage_context(vault: Vault, *, public: bool = True, include: Include = ()) -> StorageContext:
    """An encrypted vector store, docstore and index store, as they were last left.

    Give it to `VectorStoreIndex.from_documents`, and after a restart to `load_index_from_storage`.
    """
    vector_store = PrivRAGVectorStore(vault, public=public, include=include)
    docstore = Docstore(vault)
    context = _Context(
        docstore, IndexStore(vault, docstore), {"default": vector_store}, SimpleGraphStore()
    )
    context.area = vault.area(_AREA)
    for name, saved in context.area.items().items():
        if name == _GRAPH:
            context.graph_store = SimpleGraphStore.from_dict(saved)
        elif name == _PROPERTY_GRAPH:
            context.property_graph_store = SimplePropertyGraphStore.from_dict(saved)
        else:
            store = SimpleVectorStore.from_dict(saved)
            context.vector_stores.setdefault(name.removeprefix(_VECTORS), store)
    return context
