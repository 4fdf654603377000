"""privrag for LlamaIndex."""

from privrag.extras import requires_extra

with requires_extra("llamaindex"):
    from llamaindex_privrag.vector_store import PrivRAGVectorStore

__all__ = ["PrivRAGVectorStore"]
