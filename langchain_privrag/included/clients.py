"""langchain-chroma's and langchain-qdrant's stores, through the clients that they hold."""

from typing import Any

from privrag import Corpus, InvalidValueError
from privrag.outside.chroma import ChromaCorpus


def chroma(store: Any) -> Corpus:
    return ChromaCorpus(store._collection)


def qdrant(store: Any) -> Corpus:
    from privrag.outside.qdrant import QdrantCorpus

    if store.retrieval_mode == "sparse":
        raise InvalidValueError("an included Qdrant store must have dense vectors")
    return QdrantCorpus(
        store.client,
        store.collection_name,
        store.vector_name,
        store.distance,
        store.content_payload_key,
        store.metadata_payload_key,
    )
