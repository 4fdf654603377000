"""LangChain's search types and options, as calls on a vault. Every search goes through `Search`."""

import asyncio
from collections.abc import Mapping
from numbers import Real
from typing import Any

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

from langchain_privrag.arguments import check_options
from langchain_privrag.documents import documents
from langchain_privrag.included import included
from privrag import Hit, InvalidTypeError, InvalidValueError, Vault

SIMILARITY, RELEVANCE, MMR = "similarity", "similarity_score_threshold", "mmr"
KEYWORD, HYBRID = "keyword", "hybrid"

# Retrievers pass `verbose` down, and FAISS needs `fetch_k` to filter. Here neither changes a
# result, but for `fetch_k` in MMR.
_COMMON = ("k", "filter", "score_threshold", "public", "include", "fetch_k", "verbose")
OPTIONS = {
    SIMILARITY: (*_COMMON, "exact"),
    RELEVANCE: (*_COMMON, "exact"),
    MMR: (*_COMMON, "exact", "lambda_mult"),
    KEYWORD: _COMMON,
    HYBRID: (*_COMMON, "exact", "alpha"),
}


def relevance(cosine: float) -> float:
    return min(1.0, max(0.0, cosine))


def _query(query: object) -> str:
    if not isinstance(query, str):
        raise InvalidTypeError(f"the query must be a string, not {type(query).__name__}")
    return query


class Search:
    """A search type with its options checked. Run it with a query, or with a ready vector."""

    __slots__ = ("_options", "_threshold", "_type")

    def __init__(self, search_type: str, options: Mapping[str, Any]) -> None:
        if search_type not in OPTIONS:
            raise InvalidValueError(f"search_type must be one of: {', '.join(OPTIONS)}")
        check_options(options, OPTIONS[search_type])
        self._type = search_type
        self._options = given = {name: v for name, v in options.items() if v is not None}
        self._threshold = threshold = given.pop("score_threshold", None)
        if threshold is not None and (not isinstance(threshold, Real) or threshold != threshold):
            raise InvalidValueError("score_threshold must be a number")
        if not isinstance(given.get("public", True), bool):
            raise InvalidTypeError("public must be True or False: include= takes other stores")
        if "include" in given:
            given["include"] = included(given["include"])
        given.pop("verbose", None)
        if search_type != MMR:
            given.pop("fetch_k", None)

    def by_vector(self, vault: Vault, vector: Any, query: str = "") -> "Found":
        if self._type == MMR:
            hits = vault.search_mmr(vector, **self._options)
        elif self._type == KEYWORD:
            hits = vault.search_keywords(query, **self._options)
        elif self._type == HYBRID:
            hits = vault.search_hybrid(query, vector, **self._options)
        else:
            hits = vault.search(vector, **self._options)
        if self._type == RELEVANCE:
            for hit in hits:
                hit.score = relevance(hit.score)
        if self._threshold is not None:
            hits = [hit for hit in hits if hit.score >= self._threshold]
        return Found(hits, vault.source)

    async def aby_vector(self, vault: Vault, vector: Any, query: str = "") -> "Found":
        return await asyncio.to_thread(self.by_vector, vault, vector, query)

    def by_query(self, vault: Vault, embedding: Embeddings, query: str) -> "Found":
        query = _query(query)
        vector = None if self._type == KEYWORD else embedding.embed_query(query)
        return self.by_vector(vault, vector, query)

    async def aby_query(self, vault: Vault, embedding: Embeddings, query: str) -> "Found":
        query = _query(query)
        vector = None if self._type == KEYWORD else await embedding.aembed_query(query)
        return await self.aby_vector(vault, vector, query)


class Found:
    __slots__ = ("_hits", "documents")

    def __init__(self, hits: list[Hit], own: str) -> None:
        self._hits = hits
        self.documents = documents(hits, own)

    @property
    def scored(self) -> list[tuple[Document, float]]:
        return list(zip(self.documents, [hit.score for hit in self._hits], strict=True))
