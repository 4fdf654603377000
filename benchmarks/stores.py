"""Each store behind one small interface, driven through its framework's own calls.

Frameworks and peers are imported on use, so that a process holds only the store it times.
"""

import os
import warnings
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from benchmarks.data import FILTER, SHELF, Batch, K
from privrag import Key, KnowledgeBase, Vault

FETCH_K = 200
"""FAISS filters after ranking. 200 candidates nearly always hold ten that pass one in ten."""


class Store(ABC):
    """Opens the store in `folder`, creating it if the folder is empty."""

    filters = True
    saves = False
    """Whether writes last only once `save` is called."""

    def __init__(self, folder: Path, dimension: int, key: Key, scheme: str) -> None:
        self.folder, self.dimension, self.key, self.scheme = folder, dimension, key, scheme
        self.new = not any(folder.iterdir())
        self._kb: KnowledgeBase | None = None
        self.open()

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def prepare(self, batch: Batch) -> Any:
        """The batch as the framework's caller would hold it. This is not timed."""

    @abstractmethod
    def add(self, prepared: Any) -> None: ...

    @abstractmethod
    def search(self, vector: list[float], filtered: bool = False) -> list[str]: ...

    @abstractmethod
    def delete(self, id: str) -> None: ...

    def write_files(self) -> None:
        raise NotImplementedError

    def save(self) -> None:
        if self.saves:
            self.write_files()
            for path in self.folder.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())

    def close(self) -> None:
        if self._kb:
            self._kb.close()

    def vault(self) -> Vault:
        if self.new:
            self._kb = KnowledgeBase.create(self.folder / "kb.db", self.key)
            return self._kb.create_vault("user", self.key, self.scheme)
        self._kb = KnowledgeBase.open(self.folder / "kb.db", self.key)
        return self._kb.unlock("user", self.key)

    def chroma(self) -> Any:
        import chromadb

        settings = chromadb.config.Settings(anonymized_telemetry=False)
        return chromadb.PersistentClient(str(self.folder), settings)


def precomputed() -> Any:
    """A LangChain embedder that hands back whatever was put in its `vectors`."""
    from langchain_core.embeddings import Embeddings

    class Precomputed(Embeddings):
        vectors: list[list[float]]

        def embed_documents(self, texts: list[str]) -> list[list[float]]:
            return self.vectors

        def embed_query(self, text: str) -> list[float]:
            return self.vectors[0]

    return Precomputed()


class LangChain(Store):
    def open(self) -> None:
        self.embedder = precomputed()
        self.filtering: dict[str, Any] = {"filter": FILTER}
        self.store = self.connect()

    @abstractmethod
    def connect(self) -> Any: ...

    def prepare(self, batch: Batch) -> Any:
        return batch.texts, batch.vectors.tolist(), batch.metadatas, batch.ids

    def add(self, prepared: Any) -> None:
        texts, self.embedder.vectors, metadatas, ids = prepared
        self.store.add_texts(texts, metadatas, ids=ids)
        self.embedder.vectors = []

    def search(self, vector: list[float], filtered: bool = False) -> list[str]:
        options = self.filtering if filtered else {}
        return [hit.id for hit in self.store.similarity_search_by_vector(vector, K, **options)]

    def delete(self, id: str) -> None:
        self.store.delete([id])


class LangChainPrivRAG(LangChain):
    def connect(self) -> Any:
        from langchain_privrag import PrivRAGVectorStore

        return PrivRAGVectorStore(self.vault(), self.embedder)


class LangChainFAISS(LangChain):
    saves = True

    def connect(self) -> Any:
        import faiss

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            from langchain_community.docstore.in_memory import InMemoryDocstore
            from langchain_community.vectorstores.faiss import FAISS
            from langchain_community.vectorstores.utils import DistanceStrategy

        self.filtering["fetch_k"] = FETCH_K
        metric: dict[str, Any] = {"distance_strategy": DistanceStrategy.MAX_INNER_PRODUCT}
        if self.new:
            index = faiss.IndexFlatIP(self.dimension)
            return FAISS(self.embedder, index, InMemoryDocstore(), {}, **metric)
        return FAISS.load_local(
            str(self.folder), self.embedder, allow_dangerous_deserialization=True, **metric
        )

    def write_files(self) -> None:
        self.store.save_local(str(self.folder))


class LangChainChroma(LangChain):
    def connect(self) -> Any:
        from langchain_chroma import Chroma

        cosine = {"hnsw:space": "cosine"}
        return Chroma("chunks", self.embedder, client=self.chroma(), collection_metadata=cosine)


class LangChainCitadel(LangChain):
    """It opens with a passphrase only, so its reopening includes stretching one."""

    def connect(self) -> Any:
        from citadeldb_langchain import CitadelVectorStore

        path, passphrase = str(self.folder / "chunks.cdl"), self.key.export()
        return CitadelVectorStore(
            self.embedder, path, passphrase, dim=self.dimension, model_id="precomputed"
        )


class LlamaIndex(Store):
    def open(self) -> None:
        from llama_index.core import MockEmbedding, QueryBundle, Settings
        from llama_index.core.retrievers import VectorIndexRetriever
        from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

        Settings.embed_model = MockEmbedding(self.dimension)  # never called: vectors are given
        Settings.transformations = []  # or every index would load a tokenizer
        self.index = self.connect()
        self._query = QueryBundle
        shelf = MetadataFilters(filters=[MetadataFilter(key="shelf", value=SHELF)])
        self._retrievers = [
            VectorIndexRetriever(self.index, K, filters=filters) for filters in (None, shelf)
        ]

    @abstractmethod
    def connect(self) -> Any: ...

    def prepare(self, batch: Batch) -> Any:
        from llama_index.core.schema import TextNode

        return [
            TextNode(id_=id, text=text, metadata=metadata, embedding=vector.tolist())
            for text, vector, metadata, id in zip(*batch, strict=True)
        ]

    def add(self, prepared: Any) -> None:
        self.index.insert_nodes(prepared)

    def search(self, vector: list[float], filtered: bool = False) -> list[str]:
        hits = self._retrievers[filtered].retrieve(self._query("", embedding=vector))
        return [hit.node.id_ for hit in hits]

    def delete(self, id: str) -> None:
        self.index.delete_nodes([id], delete_from_docstore=True)


class LlamaIndexPrivRAG(LlamaIndex):
    def connect(self) -> Any:
        from llama_index.core import VectorStoreIndex

        from llamaindex_privrag import PrivRAGVectorStore

        return VectorStoreIndex.from_vector_store(PrivRAGVectorStore(self.vault()))


class LlamaIndexFAISS(LlamaIndex):
    """The variant with an id map, since the plain one cannot delete. Neither can filter."""

    filters = False
    saves = True

    def connect(self) -> Any:
        import faiss
        from llama_index.core import StorageContext, VectorStoreIndex, load_index_from_storage
        from llama_index.vector_stores.faiss import FaissMapVectorStore

        if self.new:
            store = FaissMapVectorStore(faiss.IndexIDMap2(faiss.IndexFlatIP(self.dimension)))
            context = StorageContext.from_defaults(vector_store=store)
            return VectorStoreIndex([], storage_context=context)
        store = FaissMapVectorStore.from_persist_dir(str(self.folder))
        context = StorageContext.from_defaults(vector_store=store, persist_dir=str(self.folder))
        return load_index_from_storage(context)

    def write_files(self) -> None:
        self.index.storage_context.persist(str(self.folder))


class LlamaIndexChroma(LlamaIndex):
    def connect(self) -> Any:
        from llama_index.core import VectorStoreIndex
        from llama_index.vector_stores.chroma import ChromaVectorStore

        collection = self.chroma().get_or_create_collection(
            "chunks", metadata={"hnsw:space": "cosine"}, embedding_function=None
        )
        return VectorStoreIndex.from_vector_store(ChromaVectorStore(collection))


SCHEMES = ("records", "chain")
STORES: dict[str, dict[str, type[Store]]] = {
    "langchain": {
        **dict.fromkeys(SCHEMES, LangChainPrivRAG),
        "faiss": LangChainFAISS,
        "chroma": LangChainChroma,
        "citadel": LangChainCitadel,
    },
    "llamaindex": {
        **dict.fromkeys(SCHEMES, LlamaIndexPrivRAG),
        "faiss": LlamaIndexFAISS,
        "chroma": LlamaIndexChroma,
    },
}
