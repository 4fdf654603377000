"""One vault as a LangChain vector store."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, Self

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStoreRetriever
from pydantic import Field

from langchain_privrag.arguments import Rows, check_options, checked_vault, id_list, with_vectors
from langchain_privrag.documents import document
from langchain_privrag.included import included
from langchain_privrag.searches import Searches
from langchain_privrag.searching import OPTIONS, RELEVANCE, SIMILARITY, Search
from privrag import Filter, InvalidTypeError, InvalidValueError, Vault


class PrivRAGVectorStore(Searches):
    """An encrypted vector store that holds one user's chunks, and searches the public ones too.

    Set up. Making a store costs nothing, so make one for each request if you like:

        >>> from langchain_core.documents import Document
        >>> from langchain_privrag import LocalEmbeddings, PrivRAGVectorStore
        >>> from privrag import Key, KnowledgeBase
        >>> kb = KnowledgeBase.create(":memory:", Key.generate())
        >>> vault = kb.create_vault("alice", Key.generate())  # later: kb.unlock("alice", key)
        >>> store = PrivRAGVectorStore(vault, LocalEmbeddings())

    Add. A call is one durable write, and a known id replaces its chunk:

        >>> store.add_documents([
        ...     Document("Takes metformin for diabetes", id="a", metadata={"year": 2024}),
        ...     Document("Sprained an ankle, code S93.4", id="b", metadata={"year": 2019}),
        ... ])
        ['a', 'b']

    Search. The score is the cosine, so higher is closer:

        >>> [(best, score)] = store.similarity_search_with_score("blood sugar medicine", k=1)
        >>> best.id
        'a'
        >>> [found.id for found in store.keyword_search("S93.4")]
        ['b']

    Filter, with a dict in the `$` dialect or a function of the metadata. It applies before ranking:

        >>> [found.id for found in store.similarity_search("pills", filter={"year": {"$lt": 2020}})]
        ['b']

    Use it as a retriever:

        >>> retriever = store.as_retriever(search_type="hybrid", k=1)
        >>> retriever.invoke("metformin dose")[0].page_content
        'Takes metformin for diabetes'

    Delete, by id or by filter:

        >>> store.delete(["a"])
        True

    Every search also takes `score_threshold` (the lowest score to keep), `public` and `include`;
    those by vector take `exact`. Any other option is an error. Each method has an async twin.

    Args:
        vault: An unlocked vault, a group or `kb.public`. Writes and `get_by_ids` touch it alone.
        embedding: The model for texts and queries. A hosted one sees them in plaintext.
        public: Whether searches cover the public corpus.
        include: Groups and other LangChain stores to search too. Such a store sees the query.
            Hits from anywhere but `vault` have the metadata key `privrag_source`.
    """

    def __init__(
        self,
        vault: Vault,
        embedding: Embeddings,
        *,
        public: bool = True,
        include: Iterable[object] = (),
    ) -> None:
        if not hasattr(embedding, "embed_query"):
            raise InvalidTypeError(
                f"embedding must be a LangChain Embeddings, not {type(embedding).__name__}"
            )
        self.vault = checked_vault(vault)
        self.embedding = embedding
        self._scope = {"public": public, "include": included(include) or None}
        self._search(SIMILARITY, {})

    @property
    def embeddings(self) -> Embeddings:
        return self.embedding

    def _search(self, search_type: str, options: dict[str, Any]) -> Search:
        for name, default in self._scope.items():
            if options.get(name) is None:
                options[name] = default
        return Search(search_type, options)

    def _write(self, rows: Rows, vectors: Any) -> list[str]:
        return self.vault.add(rows.texts, vectors, rows.metadatas, rows.ids)

    def _add(self, rows: Rows) -> list[str]:
        return self._write(rows, self.embedding.embed_documents(rows.texts) if rows.texts else [])

    async def _aadd(self, rows: Rows) -> list[str]:
        vectors = await self.embedding.aembed_documents(rows.texts) if rows.texts else []
        return await asyncio.to_thread(self._write, rows, vectors)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Embed and add texts, all or none. A known id replaces its chunk."""
        return self._add(Rows.of_texts(texts, metadatas, ids, kwargs))

    async def aadd_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        rows = await asyncio.to_thread(Rows.of_texts, texts, metadatas, ids, kwargs)
        return await self._aadd(rows)

    def add_documents(
        self, documents: list[Document], ids: Sequence[str | None] | None = None, **kwargs: Any
    ) -> list[str]:
        """Embed and add documents, all or none. Their own ids count where `ids` gives none."""
        return self._add(Rows.of_documents(documents, ids, kwargs))

    async def aadd_documents(
        self, documents: list[Document], ids: Sequence[str | None] | None = None, **kwargs: Any
    ) -> list[str]:
        return await self._aadd(await asyncio.to_thread(Rows.of_documents, documents, ids, kwargs))

    def add_embeddings(self, *args: Any, **kwargs: Any) -> list[str]:
        """Add texts whose vectors you have, in FAISS's form or in PGVector's.

        Those are `(text_embeddings, metadatas=None, ids=None)`, with (text, vector) pairs, and
        `(texts, embeddings, metadatas=None, ids=None)`.
        """
        return self._write(*with_vectors(*args, **kwargs))

    async def aadd_embeddings(self, *args: Any, **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.add_embeddings, *args, **kwargs)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The vault's own chunks with these ids, in that order. Unknown ids are skipped."""
        return [document(c.id, c.text, c.metadata) for c in self.vault.get(id_list(ids))]

    def delete(
        self, ids: list[str] | None = None, *, filter: Filter | None = None, **kwargs: Any
    ) -> bool:
        """Delete by id, by filter, or what matches both. Unknown ids are no failure."""
        check_options(kwargs, ("ids", "filter"))
        self.vault.delete(None if ids is None else id_list(ids), filter=filter)
        return True

    def clear(self) -> None:
        """Delete every chunk of the vault."""
        self.vault.clear()

    async def aclear(self) -> None:
        await asyncio.to_thread(self.clear)

    @classmethod
    def _new(cls, embedding: Embeddings, kwargs: dict[str, Any]) -> Self:
        """Takes the store's own arguments out of `kwargs`."""
        scope = {name: kwargs.pop(name) for name in ("public", "include") if name in kwargs}
        if "vault" not in kwargs:
            raise InvalidTypeError("give the vault to write to, as vault=kb.unlock(user, key)")
        return cls(kwargs.pop("vault"), embedding, **scope)

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Add texts to `vault=`, and return a store on it. Also takes `public` and `include`."""
        store = cls._new(embedding, kwargs)
        store.add_texts(texts, metadatas, ids, **kwargs)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> Self:
        store = cls._new(embedding, kwargs)
        await store.aadd_texts(texts, metadatas, ids, **kwargs)
        return store

    @classmethod
    def from_documents(
        cls, documents: list[Document], embedding: Embeddings, **kwargs: Any
    ) -> Self:
        store = cls._new(embedding, kwargs)
        store.add_documents(documents, **kwargs)
        return store

    @classmethod
    async def afrom_documents(
        cls, documents: list[Document], embedding: Embeddings, **kwargs: Any
    ) -> Self:
        store = cls._new(embedding, kwargs)
        await store.aadd_documents(documents, **kwargs)
        return store

    @classmethod
    def from_embeddings(
        cls,
        text_embeddings: Iterable[tuple[str, list[float]]],
        embedding: Embeddings,
        metadatas: Iterable[dict[str, Any]] | None = None,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> Self:
        store = cls._new(embedding, kwargs)
        store.add_embeddings(text_embeddings, metadatas, ids, **kwargs)
        return store

    @classmethod
    async def afrom_embeddings(cls, *args: Any, **kwargs: Any) -> Self:
        return await asyncio.to_thread(cls.from_embeddings, *args, **kwargs)

    def as_retriever(self, **kwargs: Any) -> VectorStoreRetriever:
        """Takes `search_type`, and search options either directly or in `search_kwargs`."""
        fields = {name: kwargs.pop(name) for name in _Retriever.model_fields if name in kwargs}
        search_type = fields.get("search_type", SIMILARITY)
        options = {**(fields.pop("search_kwargs", None) or {}), **kwargs}
        Search(search_type, options)
        if search_type == RELEVANCE:
            if options.get("score_threshold") is None:
                raise InvalidValueError(f"the search type {RELEVANCE} needs a score_threshold")
            options["score_threshold"] = float(options["score_threshold"])
        fields["tags"] = fields.get("tags") or self._get_retriever_tags()
        return _Retriever(vectorstore=self, search_kwargs=options, **fields)


class _Retriever(VectorStoreRetriever):
    """LangChain's own, with two more search types."""

    allowed_search_types: ClassVar[Collection[str]] = tuple(OPTIONS)
    name: str | None = "VectorStoreRetriever"
    search_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self.vectorstore.search(query, self.search_type, **self.search_kwargs | kwargs)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        options = self.search_kwargs | kwargs
        return await self.vectorstore.asearch(query, self.search_type, **options)
