"""llama-index-vector-stores-chroma's store."""

from typing import Any

from llamaindex_privrag.included.node_store import NodeStore
from privrag.outside.chroma import ChromaCorpus


def corpus(store: Any) -> NodeStore:
    return NodeStore(ChromaCorpus(store.client), none_is_blank=True)
