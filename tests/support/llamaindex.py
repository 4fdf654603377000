"""Small models and builders for the LlamaIndex tests."""

import re
import zlib

from langchain_core.embeddings import Embeddings
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from pydantic import Field


class Words(BaseEmbedding):
    """A bag of hashed words, which notes how it was called."""

    calls: list[str] = Field(default_factory=list, exclude=True)

    def _vector(self, text, how):
        self.calls.append(how)
        vector = [0.0] * 64
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % 64] += 1
        return vector

    def _get_text_embedding(self, text):
        return self._vector(text, "sync")

    def _get_query_embedding(self, query):
        return self._vector(query, "sync")

    async def _aget_text_embedding(self, text):
        return self._vector(text, "async")

    async def _aget_query_embedding(self, query):
        return self._vector(query, "async")


class ForLangChain(Embeddings):
    """The same vectors as `Words`."""

    def embed_documents(self, texts):
        return Words().get_text_embedding_batch(texts)

    def embed_query(self, text):
        return Words().get_query_embedding(text)


def node(id_, vector=(1, 0, 0), text=None, doc=None, **metadata):
    source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=doc)} if doc else {}
    return TextNode(
        id_=id_, text=text or id_, embedding=list(vector), metadata=metadata, relationships=source
    )


def where(key, operator, value=None):
    return MetadataFilter(key=key, operator=operator, value=value)


def group(*filters, condition="and"):
    return MetadataFilters(filters=list(filters), condition=condition)


def ask(store, vector=(1, 0, 0), k=100, options=None, **query):
    query = VectorStoreQuery(query_embedding=list(vector), similarity_top_k=k, **query)
    return store.query(query, **(options or {}))
