"""A vault as a LlamaIndex vector store."""

from asyncio import to_thread
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NoReturn

from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from pydantic import PrivateAttr

from llamaindex_privrag.filters import translate
from llamaindex_privrag.included import included
from llamaindex_privrag.nodes import DOCUMENT, to_chunk, to_node
from privrag import Corpus, Hit, InvalidTypeError, InvalidValueError, Vault

Include = Iterable[Vault | Corpus | BasePydanticVectorStore]

SOURCE = "privrag_source"
KEYWORD_MODES = (VectorStoreQueryMode.SPARSE, VectorStoreQueryMode.TEXT_SEARCH)
_OPTIONS = ("exact", "mmr_threshold", "mmr_prefetch_k", "mmr_prefetch_factor")
_MMR_PREFETCH_FACTOR = 4
_MMR_PREFETCH_AT_LEAST = 20


def checked_vault(vault: object) -> Vault:
    if not isinstance(vault, Vault):
        raise InvalidTypeError(
            f"expected a vault, as from kb.unlock(user, credential), not {type(vault).__name__}"
        )
    return vault


def _listed(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | BaseNode | BasePydanticVectorStore) or not isinstance(
        values, Iterable
    ):
        raise InvalidTypeError(f"{what} must be a list, not a single {type(values).__name__}")
    return list(values)


def _refuse_unknown(options: Mapping[str, Any], known: Sequence[str] = ()) -> None:
    for name in options:
        if name not in known:
            hint = f"use {', '.join(known)}, or filters=" if known else "this call takes none"
            raise InvalidValueError(f"unknown option {name!r}: {hint}")


def _embedding(query: VectorStoreQuery) -> list[float]:
    if query.query_embedding is None:
        raise InvalidValueError("this query mode needs an embedding: is the question empty?")
    return query.query_embedding


def _text(query: VectorStoreQuery) -> str:
    if query.query_str is None:
        raise InvalidValueError("this query mode needs query_str")
    return query.query_str


def _first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _mmr_options(query: VectorStoreQuery, options: Mapping[str, Any]) -> dict[str, Any]:
    fetch_k, factor = options.get("mmr_prefetch_k"), options.get("mmr_prefetch_factor")
    k = query.similarity_top_k if isinstance(query.similarity_top_k, int) else 0
    if factor is not None:
        if fetch_k is not None or not isinstance(factor, Real) or not 0 < float(factor) < 1e9:
            raise InvalidValueError("give mmr_prefetch_k or a positive mmr_prefetch_factor")
        fetch_k = int(k * float(factor))
    return {
        "fetch_k": _first_given(fetch_k, max(_MMR_PREFETCH_AT_LEAST, _MMR_PREFETCH_FACTOR * k)),
        "lambda_mult": _first_given(options.get("mmr_threshold"), query.mmr_threshold, 0.5),
    }


class PrivRAGVectorStore(BasePydanticVectorStore):
    """One user's encrypted nodes, searched together with the public corpus.

    Set up:
        vault = kb.unlock("alice", key)
        index = VectorStoreIndex.from_vector_store(PrivRAGVectorStore(vault), embed_model)

    Add, then ask:
        index.insert(Document(text="Allergic to penicillin.", metadata={"year": 2024}))
        index.as_query_engine(llm=llm, filters=filters).query("Any allergies?")

    `public=False` leaves the public corpus out of queries, and `include` adds groups and existing
    pgvector, Qdrant or Chroma stores. Everything but a query touches the vault alone. The score is
    the cosine. See `storage_context` to encrypt the docstore and index store too.
    """

    stores_text: bool = True
    _scope: tuple[Vault, bool, tuple[Vault | Corpus, ...]] = PrivateAttr()

    def __init__(self, vault: Vault, *, public: bool = True, include: Include = ()) -> None:
        super().__init__(stores_text=True)
        if not isinstance(public, bool):
            raise InvalidTypeError(f"public must be True or False, not {type(public).__name__}")
        sources = [
            item.client if isinstance(item, PrivRAGVectorStore) else included(item)
            for item in _listed(include, "include")
        ]
        self._scope = checked_vault(vault), public, tuple(sources)

    @classmethod
    def class_name(cls) -> str:
        return "PrivRAGVectorStore"

    @property
    def client(self) -> Vault:
        return self._scope[0]

    def __getstate__(self) -> NoReturn:
        """The base class would instead strip the vault from this very object."""
        raise InvalidTypeError("a PrivRAGVectorStore gives access to secrets: do not pickle it")

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add embedded nodes, all or none. A known id replaces its node.

        An index passes on every argument that it does not know, so `kwargs` mean nothing here.
        """
        ids, texts, metadatas, vectors = [], [], [], []
        for row, node in enumerate(_listed(nodes, "nodes")):
            if type(node) is not TextNode and not isinstance(node, BaseNode):
                raise InvalidTypeError(f"nodes[{row}] must be a node, not {type(node).__name__}")
            if node.embedding is None:
                raise InvalidValueError(f"the node in row {row} has no embedding")
            text, metadata = to_chunk(node)
            ids.append(node.id_)
            texts.append(text)
            metadatas.append(metadata)
            vectors.append(node.embedding)
        return self.client.add(texts, vectors, metadatas, ids)

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The vault's nodes that match both arguments, with their embeddings."""
        vault, where = self.client, translate(filters)
        if node_ids is None:
            chunks = vault.chunks(where)
        else:
            chunks = vault.get(node_ids)
            if where is not None:
                ids = [chunk.id for chunk in chunks]
                passed = {chunk.id: chunk for chunk in vault.chunks(translate(filters, ids))}
                chunks = [passed[id_] for id_ in ids if id_ in passed]
        nodes = [to_node(chunk.id, chunk.text, chunk.metadata) for chunk in chunks]
        for node, chunk in zip(nodes, chunks, strict=True):
            node.__dict__["embedding"] = chunk.vector.tolist()
        return nodes

    def delete(self, ref_doc_id: str | None = None, **delete_kwargs: Any) -> None:
        """Delete the nodes of one source document."""
        _refuse_unknown(delete_kwargs)
        if ref_doc_id is None:
            raise InvalidValueError("give a ref_doc_id; to delete every node, call clear()")
        if not isinstance(ref_doc_id, str):
            raise InvalidTypeError(f"ref_doc_id must be a string, not {type(ref_doc_id).__name__}")
        self.client.delete(filter={DOCUMENT: ref_doc_id})

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        """Delete the nodes that match both arguments. At least one must select something."""
        _refuse_unknown(delete_kwargs)
        self.client.delete(node_ids, filter=translate(filters))

    def clear(self) -> None:
        self.client.clear()

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        hits = self._search(query, kwargs)
        nodes = [to_node(hit.id, hit.text, hit.metadata) for hit in hits]
        self._mark_outsiders(hits, nodes)
        return VectorStoreQueryResult(nodes, [hit.score for hit in hits], [n.id_ for n in nodes])

    def _search(self, query: VectorStoreQuery, options: Mapping[str, Any]) -> list[Hit]:
        _refuse_unknown(options, _OPTIONS)
        if query.embedding_field is not None:
            raise InvalidValueError("embedding_field is not supported: a node has one embedding")
        vault, public, include = self._scope
        where = translate(query.filters, query.node_ids or None, query.doc_ids)
        scope = where, public, include
        k, exact = query.similarity_top_k, options.get("exact", False)
        match query.mode:
            case VectorStoreQueryMode.DEFAULT:
                return vault.search(_embedding(query), k, *scope, exact)
            case VectorStoreQueryMode.MMR:
                mmr = _mmr_options(query, options)
                return vault.search_mmr(_embedding(query), k, *scope, exact, **mmr)
            case mode if mode in KEYWORD_MODES:
                k = _first_given(query.sparse_top_k, k)
                return vault.search_keywords(_text(query), k, *scope)
            case VectorStoreQueryMode.HYBRID:
                k = _first_given(query.hybrid_top_k, k)
                mix: dict[str, Any] = {} if query.alpha is None else {"alpha": query.alpha}
                return vault.search_hybrid(_text(query), _embedding(query), k, *scope, exact, **mix)
        raise InvalidValueError(
            f"the query mode {getattr(query.mode, 'value', query.mode)!r} is not supported: "
            "use default, mmr, sparse, text_search or hybrid"
        )

    def _mark_outsiders(self, hits: list[Hit], nodes: list[BaseNode]) -> None:
        """Name the source of each node from outside the vault, and keep its id distinct.

        Retrievers drop a repeated id, and a shared one would pass for the vault's own node.
        """
        vault = self.client
        outsiders = [(h, n) for h, n in zip(hits, nodes, strict=True) if h.source != vault.source]
        if not outsiders:
            return
        taken = {hit.id for hit in hits if hit.source == vault.source}
        taken.update(chunk.id for chunk in vault.get([hit.id for hit, _ in outsiders]))
        for hit, node in outsiders:
            node.metadata[SOURCE] = hit.source
            node.excluded_embed_metadata_keys.append(SOURCE)
            node.excluded_llm_metadata_keys.append(SOURCE)
            while node.id_ in taken:
                node.id_ = f"{hit.source}:{node.id_}"
            taken.add(node.id_)

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await to_thread(self.add, nodes, **kwargs)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await to_thread(self.get_nodes, node_ids, filters)

    async def adelete(self, ref_doc_id: str | None = None, **delete_kwargs: Any) -> None:
        await to_thread(self.delete, ref_doc_id, **delete_kwargs)

    async def adelete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        await to_thread(self.delete_nodes, node_ids, filters, **delete_kwargs)

    async def aclear(self) -> None:
        await to_thread(self.clear)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await to_thread(self.query, query, **kwargs)
