"""`include=` of real outside stores. The oracle is a vault that holds the same nodes."""

import uuid
from datetime import date

import chromadb
import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from llama_index.core import QueryBundle
from llama_index.core.schema import IndexNode
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.vector_stores.chroma import ChromaVectorStore
from llama_index.vector_stores.postgres import PGVectorStore
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import QdrantClient

from llamaindex_privrag import PrivRAGRetriever, PrivRAGVectorStore
from privrag import InvalidTypeError, InvalidValueError, Key, StorageError
from privrag.outside import OutsideStore
from tests.support.llamaindex import ask, group, node, where
from tests.support.llamaindex_filters import METADATAS, trees
from tests.support.needs import need

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
HNSW = {"hnsw_m": 16, "hnsw_ef_construction": 64, "hnsw_ef_search": 20}


def uid(number):
    return str(uuid.UUID(int=number))


def on_circle(metadatas):
    """Unit vectors, each further from (1, 0, 0) than the one before."""
    angles = np.linspace(0.2, 2.9, len(metadatas))
    return [
        node(uid(row), [np.cos(angle), np.sin(angle), 0], doc=f"d{row % 3}", **metadata)
        for row, (angle, metadata) in enumerate(zip(angles, metadatas, strict=True))
    ]


@pytest.fixture(params=["chroma", "qdrant", "pgvector"])
def kind(request):
    return request.param


@pytest.fixture
def build(request):
    def build(kind, nodes, **options):
        name = f"corpus{uuid.uuid4().hex[:8]}"
        if kind == "chroma":
            client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
            store = ChromaVectorStore(client.create_collection(name))
        elif kind == "qdrant":
            store = QdrantVectorStore(name, QdrantClient(":memory:"))
        else:
            url = request.getfixturevalue("postgres").url
            with psycopg.connect(url) as connection:
                available = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
                need(connection.execute(available).fetchone(), "pgvector")
            store = PGVectorStore(
                connection_string=url.replace("postgresql:", "postgresql+psycopg2:"),
                async_connection_string=url.replace("postgresql:", "postgresql+asyncpg:"),
                table_name=name,
                embed_dim=3,
                **options,
            )
            request.addfinalizer(lambda: store._engine and store._engine.dispose())
        if nodes:
            store.add(nodes)
        return store

    return build


async def test_hits_merge_by_cosine_and_nothing_is_written_outside(kind, build, vault):
    nodes = [node(uid(0), [0.8, 0.6, 0], doc="d", n=1, doc_id="own")]
    nodes += [IndexNode(id_=uid(1), text="link", index_id="x", embedding=[0, 1, 0])]
    outside = build(kind, nodes)
    store = PrivRAGVectorStore(vault, include=[outside])
    store.add([node(uid(0), [5, 0, 0], "private"), node("mid", [3, 4, 0], "private", doc="d")])

    result = ask(store)
    source = result.nodes[1].metadata.pop("privrag_source")
    assert source.startswith(f"{kind}:corpus")
    assert result.ids == [uid(0), f"{source}:{uid(0)}", "mid", uid(1)]
    assert result.similarities == pytest.approx([1, 0.8, 0.6, 0], abs=1e-6)
    theirs = result.nodes[1]
    assert (theirs.text, theirs.metadata) == (uid(0), {"n": 1, "doc_id": "own"})
    assert (theirs.relationships, result.nodes[3].index_id) == (nodes[0].relationships, "x")
    assert ask(store, k=2, mode="mmr", mmr_threshold=0).ids == [uid(0), uid(1)]
    retriever = PrivRAGRetriever(vault, include=[outside], similarity_top_k=9)
    found = await retriever.aretrieve(QueryBundle("", embedding=[1, 0, 0]))
    assert [hit.id_ for hit in found] == result.ids

    store.delete("d")
    store.delete_nodes([uid(1)])
    store.clear()
    assert [one.text for one in ask(outside).nodes] == [uid(0), "link"]


@pytest.fixture
def own(kb, key):
    """One scheme will do where only the outside store is searched."""
    return kb.create_vault("alice", key)


def test_filters_mean_what_they_mean_in_a_vault(kind, build, kb, own):
    flat = [m for m in METADATAS if not any(isinstance(v, list | dict) for v in m.values())]
    nodes = on_circle(flat if kind == "chroma" else METADATAS)
    store = PrivRAGVectorStore(own, include=[build(kind, nodes)])
    oracle = PrivRAGVectorStore(kb.create_vault("oracle", Key.generate()))
    oracle.add(nodes)

    @settings(max_examples=120, suppress_health_check=list(HealthCheck))
    @given(trees)
    def check(filters):
        assert ask(store, k=5, filters=filters).ids == ask(oracle, k=5, filters=filters).ids

    check()
    for query in (
        {"doc_ids": ["d1"]},
        {"node_ids": [uid(7), uid(20)]},
        {"filters": group(where("doc_id", "==", "d2"))},
        {"filters": group(where("ref_doc_id", "!=", "d0"))},
        {"filters": group(where("x", "nin", [""]))},
    ):
        assert ask(store, k=9, **query).ids == ask(oracle, k=9, **query).ids != []


def test_the_store_itself_narrows_the_search_or_the_filter_is_refused(
    kind, build, own, monkeypatch
):
    rare = {"tag": "it's; --", "n": 7, "on": date(2024, 5, 6), "document_id": "own"}
    nodes = on_circle([{"n": 0}] * 80 + [rare])
    nodes[80].source_node.node_id = "rare"
    store = PrivRAGVectorStore(own, include=[build(kind, nodes)])
    assert ask(store, k=1, filters=group(where("document_id", "==", "own"))).ids == [uid(80)]
    monkeypatch.setattr(OutsideStore, "most_candidates", 10)
    for test in (("tag", "==", rare["tag"]), ("n", ">", 1), ("on", "==", "2024-05-06")):
        assert ask(store, k=1, filters=group(where(*test))).ids == [uid(80)]
    assert ask(store, k=1, doc_ids=["rare"]).ids == [uid(80)]
    with pytest.raises(InvalidValueError, match="cannot apply this filter"):
        ask(store, k=1, filters=group(where("document_id", "==", "own")))


@pytest.mark.parametrize("halves", [False, True])
def test_pgvector_with_an_index(build, own, halves):
    nodes = on_circle([{"n": n} for n in range(200)])
    outside = build("pgvector", nodes, hnsw_kwargs=dict(HNSW), use_halfvec=halves, use_jsonb=True)
    store = PrivRAGVectorStore(own, include=[outside])
    assert ask(store, k=2).ids == [uid(0), uid(1)]
    assert ask(store, k=2, filters=group(where("n", ">=", 150))).ids == [uid(150), uid(151)]


def test_what_cannot_be_merged_is_refused(kind, build, own):
    store = PrivRAGVectorStore(own, include=[build(kind, on_circle([{}, {}]))])
    with pytest.raises(InvalidValueError, match=r"2 dimensions.* of 3"):
        ask(store, [1, 0])
    with pytest.raises(InvalidValueError, match="keyword and hybrid"):
        ask(store, mode="hybrid", query_str="word")


def test_stores_that_cannot_be_included(build, own):
    def search(outside):
        return ask(PrivRAGVectorStore(own, include=[outside]))

    with pytest.raises(InvalidTypeError, match="not SimpleVectorStore"):
        search(SimpleVectorStore())
    with pytest.raises(InvalidValueError, match="cosine"):
        search(build("chroma", [node("long", [9, 9, 9])]))
    with pytest.raises(InvalidValueError, match="customize_query_fn"):
        search(build("pgvector", [], customize_query_fn=lambda query, table: query))
    for never_filled in ("qdrant", "pgvector"):
        with pytest.raises(StorageError, match=never_filled):
            search(build(never_filled, []))
