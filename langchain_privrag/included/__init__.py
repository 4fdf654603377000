"""What `include=` takes: groups, and LangChain stores as the core's outside corpora."""

from importlib import import_module

from langchain_privrag.arguments import listed
from privrag import Corpus, InvalidTypeError, Vault

# Stores are known by name, so that their packages are imported only by those who use them.
_STORES = {
    ("langchain_chroma", "Chroma"): ("clients", "chroma"),
    ("langchain_community", "FAISS"): ("in_memory", "FaissCorpus"),
    ("langchain_core", "InMemoryVectorStore"): ("in_memory", "InMemoryCorpus"),
    ("langchain_postgres", "PGVector"): ("pgvector", "PGVectorCorpus"),
    ("langchain_postgres", "PGVectorStore"): ("pgvector", "PGVectorStoreCorpus"),
    ("langchain_qdrant", "QdrantVectorStore"): ("clients", "qdrant"),
}


def included(items: object) -> tuple[Vault | Corpus, ...]:
    return tuple([_corpus(item) for item in listed(items, "include")])


def _corpus(item: object) -> Vault | Corpus:
    if isinstance(item, Vault | Corpus):
        return item
    if isinstance(vault := getattr(item, "vault", None), Vault):  # a PrivRAGVectorStore
        return vault
    for kind in type(item).__mro__:
        if found := _STORES.get((kind.__module__.partition(".")[0], kind.__name__)):
            corpus: Corpus = getattr(import_module(f"{__name__}.{found[0]}"), found[1])(item)
            return corpus
    raise InvalidTypeError(
        f"include takes groups, a privrag.Corpus, or one of these stores: "
        f"{', '.join(name for _, name in _STORES)}; not {type(item).__name__}"
    )
