"""A retriever over a vault, with no index to build."""

from dataclasses import replace
from typing import Any

from llama_index.core import Settings
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.callbacks import CallbackManager
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)

from llamaindex_privrag.vector_store import KEYWORD_MODES, Include, PrivRAGVectorStore
from privrag import InvalidTypeError, InvalidValueError, Vault


def _scored(result: VectorStoreQueryResult) -> list[NodeWithScore]:
    pairs = zip(result.nodes or (), result.similarities or (), strict=True)
    return [NodeWithScore(node=node, score=score) for node, score in pairs]


class PrivRAGRetriever(BaseRetriever):
    """Retrieves from one user's vault and the public corpus. Cheap to make for every request.

    `public` and `include` are the vector store's; the rest are `VectorIndexRetriever`'s. With no
    `embed_model` it takes the one set in `Settings`, and never LlamaIndex's hosted default.
    """

    def __init__(
        self,
        vault: Vault,
        embed_model: BaseEmbedding | None = None,
        *,
        public: bool = True,
        include: Include = (),
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
        vector_store_query_mode: VectorStoreQueryMode | str = VectorStoreQueryMode.DEFAULT,
        filters: MetadataFilters | None = None,
        alpha: float | None = None,
        node_ids: list[str] | None = None,
        doc_ids: list[str] | None = None,
        sparse_top_k: int | None = None,
        hybrid_top_k: int | None = None,
        vector_store_kwargs: dict[str, Any] | None = None,
        callback_manager: CallbackManager | None = None,
        object_map: dict[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(callback_manager or Settings.callback_manager, object_map, verbose=verbose)
        self.similarity_top_k = similarity_top_k
        self._store = PrivRAGVectorStore(vault, public=public, include=include)
        self._options = vector_store_kwargs or {}
        self._template = VectorStoreQuery(
            mode=vector_store_query_mode,  # type: ignore[arg-type]
            filters=filters,
            alpha=alpha,
            node_ids=node_ids,
            doc_ids=doc_ids,
            sparse_top_k=sparse_top_k,
            hybrid_top_k=hybrid_top_k,
        )
        self._embed_model = embed_model or Settings._embed_model
        if self._embed_model is not None and not isinstance(self._embed_model, BaseEmbedding):
            raise InvalidTypeError(
                f"embed_model must be a BaseEmbedding, not {type(embed_model).__name__}"
            )

    def _model_for(self, bundle: QueryBundle) -> BaseEmbedding | None:
        """The model, if this question has to be embedded."""
        needed = bundle.embedding is None and self._template.mode not in KEYWORD_MODES
        if not needed or not bundle.embedding_strs:
            return None
        if self._embed_model is None:
            raise InvalidValueError(
                "give PrivRAGRetriever an embed_model, such as LocalEmbedding()"
            )
        return self._embed_model

    def _query(self, bundle: QueryBundle, embedding: list[float] | None) -> VectorStoreQuery:
        return replace(
            self._template,
            query_str=bundle.query_str,
            query_embedding=embedding,
            similarity_top_k=self.similarity_top_k,
        )

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        embedding = query_bundle.embedding
        if model := self._model_for(query_bundle):
            embedding = model.get_agg_embedding_from_queries(query_bundle.embedding_strs)
        return _scored(self._store.query(self._query(query_bundle, embedding), **self._options))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        embedding = query_bundle.embedding
        if model := self._model_for(query_bundle):
            embedding = await model.aget_agg_embedding_from_queries(query_bundle.embedding_strs)
        query = self._query(query_bundle, embedding)
        return _scored(await self._store.aquery(query, **self._options))
