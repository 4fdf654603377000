"""LangChain's many search methods. Each names a search type and a form for the result."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore

from langchain_privrag.searching import (
    HYBRID,
    KEYWORD,
    MMR,
    RELEVANCE,
    SIMILARITY,
    Found,
    Search,
    relevance,
)
from privrag import Filter, Vault

Documents: TypeAlias = list[Document]
Scored: TypeAlias = list[tuple[Document, float]]


class Searches(VectorStore):
    """The search half of `PrivRAGVectorStore`, whose docstring describes the options."""

    vault: Vault
    embedding: Embeddings

    @abstractmethod
    def _search(self, search_type: str, options: dict[str, Any]) -> Search: ...

    def _query(self, search_type: str, query: str, /, **options: Any) -> Found:
        return self._search(search_type, options).by_query(self.vault, self.embedding, query)

    async def _aquery(self, search_type: str, query: str, /, **options: Any) -> Found:
        return await self._search(search_type, options).aby_query(self.vault, self.embedding, query)

    def _vector(self, search_type: str, vector: list[float], /, **options: Any) -> Found:
        return self._search(search_type, options).by_vector(self.vault, vector)

    async def _avector(self, search_type: str, vector: list[float], /, **options: Any) -> Found:
        return await self._search(search_type, options).aby_vector(self.vault, vector)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return relevance

    def search(self, query: str, search_type: str, **kwargs: Any) -> Documents:
        """Search by one of LangChain's three search types, "keyword" or "hybrid"."""
        return self._query(search_type, query, **kwargs).documents

    async def asearch(self, query: str, search_type: str, **kwargs: Any) -> Documents:
        return (await self._aquery(search_type, query, **kwargs)).documents

    def similarity_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        """The k chunks nearest to the query."""
        return self._query(SIMILARITY, query, k=k, filter=filter, **kwargs).documents

    async def asimilarity_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        return (await self._aquery(SIMILARITY, query, k=k, filter=filter, **kwargs)).documents

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        """The score is the cosine: higher is closer."""
        return self._query(SIMILARITY, query, k=k, filter=filter, **kwargs).scored

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return (await self._aquery(SIMILARITY, query, k=k, filter=filter, **kwargs)).scored

    def similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        """The relevance is the cosine, clamped to [0, 1]."""
        return self._query(RELEVANCE, query, k=k, filter=filter, **kwargs).scored

    async def asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return (await self._aquery(RELEVANCE, query, k=k, filter=filter, **kwargs)).scored

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        return self._vector(SIMILARITY, embedding, k=k, filter=filter, **kwargs).documents

    async def asimilarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        return (await self._avector(SIMILARITY, embedding, k=k, filter=filter, **kwargs)).documents

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return self._vector(SIMILARITY, embedding, k=k, filter=filter, **kwargs).scored

    async def asimilarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return (await self._avector(SIMILARITY, embedding, k=k, filter=filter, **kwargs)).scored

    def similarity_search_by_vector_with_relevance_scores(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return self._vector(RELEVANCE, embedding, k=k, filter=filter, **kwargs).scored

    async def asimilarity_search_by_vector_with_relevance_scores(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return (await self._avector(RELEVANCE, embedding, k=k, filter=filter, **kwargs)).scored

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Documents:
        """k varied chunks out of the `fetch_k` nearest. `lambda_mult` 1 asks for no variety."""
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return self._query(MMR, query, k=k, filter=filter, **kwargs).documents

    async def amax_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Documents:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return (await self._aquery(MMR, query, k=k, filter=filter, **kwargs)).documents

    def max_marginal_relevance_search_with_score(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Scored:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return self._query(MMR, query, k=k, filter=filter, **kwargs).scored

    async def amax_marginal_relevance_search_with_score(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Scored:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return (await self._aquery(MMR, query, k=k, filter=filter, **kwargs)).scored

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Documents:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return self._vector(MMR, embedding, k=k, filter=filter, **kwargs).documents

    async def amax_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Documents:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return (await self._avector(MMR, embedding, k=k, filter=filter, **kwargs)).documents

    def max_marginal_relevance_search_with_score_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Scored:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return self._vector(MMR, embedding, k=k, filter=filter, **kwargs).scored

    async def amax_marginal_relevance_search_with_score_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> Scored:
        kwargs.update(fetch_k=fetch_k, lambda_mult=lambda_mult)
        return (await self._avector(MMR, embedding, k=k, filter=filter, **kwargs)).scored

    def keyword_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        """The best k chunks that hold any of the query's words. The embedder is not called."""
        return self._query(KEYWORD, query, k=k, filter=filter, **kwargs).documents

    async def akeyword_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        return (await self._aquery(KEYWORD, query, k=k, filter=filter, **kwargs)).documents

    def keyword_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        """The score is BM25."""
        return self._query(KEYWORD, query, k=k, filter=filter, **kwargs).scored

    async def akeyword_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return (await self._aquery(KEYWORD, query, k=k, filter=filter, **kwargs)).scored

    def hybrid_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        """Vector and keyword search in one. `alpha=1` is all vector, `alpha=0` all keywords."""
        return self._query(HYBRID, query, k=k, filter=filter, **kwargs).documents

    async def ahybrid_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Documents:
        return (await self._aquery(HYBRID, query, k=k, filter=filter, **kwargs)).documents

    def hybrid_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        """The score runs from 0 to 1, and compares only within one search."""
        return self._query(HYBRID, query, k=k, filter=filter, **kwargs).scored

    async def ahybrid_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> Scored:
        return (await self._aquery(HYBRID, query, k=k, filter=filter, **kwargs)).scored
