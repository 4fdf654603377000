"""llama-index-vector-stores-qdrant's store."""

from typing import Any

from llamaindex_privrag.included.node_store import NodeStore
from privrag import InvalidValueError, StorageError
from privrag.outside.qdrant import QdrantCorpus


def corpus(store: Any) -> NodeStore:
    client, collection = store.client, store.collection_name
    if client is None:
        raise InvalidValueError(
            "include a QdrantVectorStore that has a client=: async queries run it in a thread"
        )
    try:
        vectors = client.get_collection(collection).config.params.vectors
        name = store.dense_vector_name if isinstance(vectors, dict) else None
        distance = (vectors if name is None else vectors[name]).distance
    except Exception as error:  # its message may quote the server's address and key
        raise StorageError(
            f"qdrant:{collection} failed with {type(error).__name__}: "
            "check that the server is up and that the collection has been filled"
        ) from None
    return NodeStore(QdrantCorpus(client, collection, name, distance, store.text_key, None))
