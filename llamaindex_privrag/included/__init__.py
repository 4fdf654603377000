"""What `include=` takes: groups, and LlamaIndex stores as the core's outside corpora."""

from importlib import import_module

from privrag import Corpus, InvalidTypeError, Vault

# Stores are known by name, so that their packages are imported only by those who use them.
_STORES = {
    "ChromaVectorStore": "chroma",
    "PGVectorStore": "pgvector",
    "QdrantVectorStore": "qdrant",
}


def included(item: object) -> Vault | Corpus:
    if isinstance(item, Vault | Corpus):
        return item
    for kind in type(item).__mro__:
        if kind.__module__.startswith("llama_index.") and kind.__name__ in _STORES:
            corpus: Corpus = import_module(f"{__name__}.{_STORES[kind.__name__]}").corpus(item)
            return corpus
    raise InvalidTypeError(
        f"include takes groups, a privrag.Corpus, or LlamaIndex's {', '.join(_STORES)}; "
        f"not {type(item).__name__}"
    )
