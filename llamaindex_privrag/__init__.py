"""privrag for LlamaIndex."""

from privrag.extras import requires_extra

with requires_extra("llamaindex"):
    from llamaindex_privrag import index_hooks
    from llamaindex_privrag.context import storage_context
    from llamaindex_privrag.embedding import LocalEmbedding
    from llamaindex_privrag.kv_store import PrivRAGKVStore
    from llamaindex_privrag.retriever import PrivRAGRetriever
    from llamaindex_privrag.vector_store import PrivRAGVectorStore

index_hooks.install()

__all__ = [
    "LocalEmbedding",
    "PrivRAGKVStore",
    "PrivRAGRetriever",
    "PrivRAGVectorStore",
    "storage_context",
]
