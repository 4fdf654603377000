"""privrag for LangChain."""

from privrag.extras import requires_extra

with requires_extra("langchain"):
    from langchain_privrag import config_hooks
    from langchain_privrag.byte_store import PrivRAGByteStore
    from langchain_privrag.embeddings import LocalEmbeddings
    from langchain_privrag.record_manager import PrivRAGRecordManager
    from langchain_privrag.retriever import PrivRAGRetriever
    from langchain_privrag.translator import PrivRAGTranslator
    from langchain_privrag.vectorstore import PrivRAGVectorStore

config_hooks.install()

__all__ = [
    "LocalEmbeddings",
    "PrivRAGByteStore",
    "PrivRAGRecordManager",
    "PrivRAGRetriever",
    "PrivRAGTranslator",
    "PrivRAGVectorStore",
]
