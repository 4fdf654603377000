"""`include=` of real outside stores. The oracle is a vault that holds the same chunks."""

import datetime
import traceback
import uuid
from itertools import count

import chromadb
import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_chroma import Chroma
from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_postgres import Column, PGEngine, PGVector, PGVectorStore
from langchain_postgres.v2.indexes import DistanceStrategy, HNSWIndex
from langchain_qdrant import QdrantVectorStore
from qdrant_client import QdrantClient, models

from langchain_privrag import PrivRAGRetriever, PrivRAGVectorStore
from langchain_privrag.included import included
from privrag import InvalidTypeError, InvalidValueError, StorageError
from privrag.outside import OutsideStore
from tests.support.langchain import Words, ids
from tests.support.needs import need

REMOTE = ["chroma", "qdrant", "pgvector", "pgvector_store"]
KINDS = [*REMOTE, "faiss", "memory"]
NAMES = (f"corpus{number}" for number in count())


class Plane(Words):
    """Qdrant's store embeds a text of its own to learn the dimension."""

    def vector(self, text):
        return super().vector("1 1" if text == "dummy_text" else text)


def uid(number):
    return str(uuid.UUID(int=number))


def on_circle(size):
    """Unit vectors, each further from (1, 0) than the one before."""
    return [f"{np.cos(angle)} {np.sin(angle)}" for angle in np.linspace(0.2, 2.9, size)]


@pytest.fixture(scope="module")
def pg_url(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        available = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
        need(connection.execute(available).fetchone(), "pgvector")
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
    return postgres.url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture(scope="module")
def pg_engine(pg_url):
    engine = PGEngine.from_connection_string(pg_url.replace("psycopg", "asyncpg"))
    yield engine
    engine._run_as_sync(engine._pool.dispose())


@pytest.fixture
def build(request):
    def build(kind, texts, metadatas=None, cosine=True, columns=()):
        name, embedding = next(NAMES), Plane()
        chunk_ids = [uid(number) for number in range(len(texts))]
        if kind == "faiss":
            return FAISS.from_texts(texts, embedding, metadatas, chunk_ids, normalize_L2=cosine)
        if kind == "memory":
            store = InMemoryVectorStore(embedding)
        elif kind == "chroma":
            store = Chroma(
                name,
                embedding,
                client_settings=chromadb.Settings(anonymized_telemetry=False),
                collection_configuration={"hnsw": {"space": "cosine"}} if cosine else None,
            )
        elif kind == "qdrant":
            client = QdrantClient(":memory:")
            distance = models.Distance.COSINE if cosine else models.Distance.DOT
            client.create_collection(name, models.VectorParams(size=2, distance=distance))
            store = QdrantVectorStore(client, name, embedding, distance=distance)
        elif kind == "pgvector":
            store = PGVector(
                embedding,
                connection=request.getfixturevalue("pg_url"),
                collection_name=name,
                distance_strategy="cosine" if cosine else "l2",
            )
            request.addfinalizer(store._engine.dispose)
            request.addfinalizer(store.delete_collection)
        else:
            engine = request.getfixturevalue("pg_engine")
            engine.init_vectorstore_table(name, 2, metadata_columns=list(columns))
            store = PGVectorStore.create_sync(
                engine,
                embedding,
                name,
                metadata_columns=[column.name for column in columns],
                distance_strategy=(
                    DistanceStrategy.COSINE_DISTANCE if cosine else DistanceStrategy.INNER_PRODUCT
                ),
            )
        if texts:
            store.add_texts(texts, metadatas, ids=chunk_ids)
        return store

    return build


@pytest.mark.parametrize("kind", KINDS)
async def test_hits_merge_by_cosine_and_nothing_is_written_outside(kind, build, vault):
    outside = build(kind, ["10 1", "1 1", "0 3"], [{"n": 1}, {"n": 2}, {"n": 3}])
    store = PrivRAGVectorStore(vault, Words(), include=[outside])
    store.add_texts(["2 1", "-1 0"], ids=["near", "far"])

    found = store.similarity_search_with_score("1 0", k=9)
    assert ids(found) == [uid(0), "near", uid(1), uid(2), "far"]
    assert [score for _, score in found] == pytest.approx([0.99504, 0.89443, 0.70711, 0, -1], 1e-4)
    assert found[0][0].metadata == {"n": 1, "privrag_source": included([outside])[0].name}
    assert found[1][0].metadata == {}
    assert await store.asimilarity_search_with_score("1 0", k=9) == found
    assert ids(store.max_marginal_relevance_search("1 0", 2, lambda_mult=0)) == [uid(0), "far"]
    retriever = PrivRAGRetriever(embedding=Words(), include=[outside], k=2)
    assert ids(retriever.invoke("1 0", {"configurable": {"vault": vault}})) == [uid(0), "near"]

    found[0][0].metadata["n"] = "edited"
    store.delete([uid(0)])
    store.clear()
    kept = outside.similarity_search("1 0", k=9)
    assert [(d.page_content, d.metadata["n"]) for d in kept] == [
        ("10 1", 1),
        ("1 1", 2),
        ("0 3", 3),
    ]


SCALARS = [0, 1, 2, -1, -2, 1.0, 1.5, -1.5, 0.1, True, False, "a", "ab", "B", "é", "1", "a%", ""]
NUMBERS = st.sampled_from([0, 1, 2, -1, 1.0, 1.5, -1.5, 0.1, True, 2**70])
STRINGS = st.sampled_from(["a", "b", "B", "é", "1", "a%", "_", "a\\%", "'; --", "\\", "\0", ""])
VALUES = st.sampled_from([*SCALARS, None, "\ud800", datetime.date(2020, 1, 1)])
TESTS = st.one_of(
    st.tuples(st.sampled_from(["$eq", "$ne", "$contains", "$not_contains"]), VALUES | STRINGS),
    st.tuples(st.sampled_from(["$in", "$nin", "$any"]), st.lists(VALUES, max_size=3)),
    st.tuples(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), NUMBERS | STRINGS),
    st.tuples(st.sampled_from(["$like", "$ilike", "$substring"]), STRINGS),
    st.tuples(st.sampled_from(["$exists", "$empty"]), st.booleans()),
)
KEYS = st.sampled_from(["x", "x", "x", "y", "y.x", "it's :odd", "$id"])
FILTERS = st.recursive(
    st.builds(lambda key, test: {key: dict([test])}, KEYS, TESTS),
    lambda parts: st.builds(
        lambda join, items: {join: items},
        st.sampled_from(["$and", "$or", "$not"]),
        st.lists(parts, max_size=3),
    ),
    max_leaves=4,
)


def agree(vault, outside, texts, metadatas):
    """Returns a check that a filter picks from `outside` what it picks from a vault."""
    oracle = PrivRAGVectorStore(vault.create_group("oracle"), Words())
    oracle.add_texts(texts, metadatas, [uid(number) for number in range(len(texts))])
    store = PrivRAGVectorStore(vault, Words(), include=[outside])

    def check(filter, k=99):
        expected = ids(oracle.similarity_search("1 0", k, filter))
        assert ids(store.similarity_search("1 0", k, filter)) == expected, filter

    return check


@pytest.mark.parametrize("kind", KINDS)
def test_a_filter_means_what_it_means_in_a_vault(kind, build, vault):
    metadatas = [{"x": value} for value in [*SCALARS, ["a"], ["a", "b"], [1, 2]]]
    metadatas += [{"y": 1, "x": "a"}, {"y": "a"}, {"y.x": 1}, {"it's :odd": "a"}]
    if kind != "chroma":  # it stores none of these
        metadatas += [{}, {"x": None}, {"x": []}, {"x": {"a": 1}}, {"y": {"x": 1}}]
    texts = on_circle(len(metadatas))
    check = agree(vault, build(kind, texts, metadatas), texts, metadatas)
    for value in SCALARS:
        for operator in ("$eq", "$gt", "$lt", "$contains"):
            check({"x": {operator: value}})
            check({"x": {"$not": {operator: value}}})

    @settings(max_examples=80, suppress_health_check=list(HealthCheck))
    @given(FILTERS, st.sampled_from([2, 99]))
    def anything(filter, k):
        check(filter, k)

    anything()


def test_metadata_in_columns_of_its_own(build, vault):
    day = datetime.date(2020, 1, 1)
    metadatas = [
        {"Year": 1, "day": day, "x": "a"},
        {"Year": 2, "day": day + datetime.timedelta(1), "x": "b"},
        {"Year": None, "day": None},
    ]
    columns = [Column("Year", "INTEGER"), Column("day", "DATE")]
    outside = build("pgvector_store", on_circle(3), metadatas, columns=columns)
    check = agree(vault, outside, on_circle(3), metadatas)
    for filter in (
        {"Year": 2, "x": "b"},
        {"Year": {"$gte": 1}},
        {"Year": {"$exists": True}},
        {"day": {"$gt": day}},
        {"day": "2020-01-01"},
    ):
        check(filter)
        check({"$not": filter})


@pytest.mark.parametrize("kind", REMOTE)
def test_the_store_filters_what_it_can_and_the_rest_is_bounded(kind, build, vault, monkeypatch):
    metadatas = [{"tag": "no", "n": 5}] * 50 + [{"tag": "Yes", "n": 6}]
    store = PrivRAGVectorStore(vault, Words(), include=[build(kind, on_circle(51), metadatas)])
    only_here = {"tag": {"$ilike": "y%"}}
    assert ids(store.similarity_search("1 0", 1, only_here)) == [uid(50)]

    monkeypatch.setattr(OutsideStore, "most_candidates", 1)
    for filter in ({"tag": "Yes"}, {"tag": {"$ne": "no"}}, {"n": {"$gt": 5}, **only_here}):
        assert ids(store.similarity_search("1 0", 1, filter)) == [uid(50)]
    with pytest.raises(InvalidValueError, match="cannot apply this filter"):
        store.similarity_search("1 0", 1, only_here)


def test_a_pgvector_index_hides_no_chunk(build, vault, postgres):
    outside = build("pgvector_store", on_circle(150), [{"n": n} for n in range(150)])
    outside.apply_vector_index(HNSWIndex())
    [corpus] = included([outside])
    run = corpus._run

    def preferring_the_index(work):
        def hinted(connection):
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
            return work(connection)

        return run(hinted)

    corpus._run = preferring_the_index
    store = PrivRAGVectorStore(vault, Words(), include=[corpus])
    assert ids(store.similarity_search("1 0", filter={"n": 149})) == [uid(149)]
    assert ids(store.similarity_search("1 0", k=100)) == [uid(n) for n in range(100)]


@pytest.mark.parametrize("kind", [*REMOTE, "faiss"])
def test_another_metric_serves_only_with_unit_vectors(kind, build, vault):
    store = PrivRAGVectorStore(vault, Words(), include=[build(kind, on_circle(5), cosine=False)])
    found = store.similarity_search_with_score("7 0", k=2)
    assert ids(found) == [uid(0), uid(1)]
    assert found[0][1] == pytest.approx(np.cos(0.2))


@pytest.mark.parametrize("kind", [*REMOTE, "faiss"])
def test_another_metric_is_refused_with_other_vectors(kind, build, vault):
    store = PrivRAGVectorStore(vault, Words(), include=[build(kind, ["9 9", "3 0"], cosine=False)])
    with pytest.raises(InvalidValueError, match="does not rank by cosine"):
        store.similarity_search("1 0", k=1)


@pytest.mark.parametrize("kind", KINDS)
def test_another_dimension_names_both_sizes(kind, build, vault):
    store = PrivRAGVectorStore(vault, Words(), include=[build(kind, ["1 0"])])
    with pytest.raises(InvalidValueError, match=r"3 dimensions.* of 2"):
        store.similarity_search("1 0 0")


@pytest.mark.parametrize("kind", [*REMOTE, "memory"])
def test_an_empty_store_adds_no_hits(kind, build, vault):
    store = PrivRAGVectorStore.from_texts(["1 0"], Words(), vault=vault, include=[build(kind, [])])
    assert [found.page_content for found in store.similarity_search("1 0")] == ["1 0"]


def test_a_failure_does_not_quote_the_filter(build, vault, postgres):
    outside = build("pgvector_store", ["1 0"])
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"DROP TABLE {outside.get_table_name()}")
    store, filter = PrivRAGVectorStore(vault, Words(), include=[outside]), {"x": "MARKER"}
    with pytest.raises(StorageError, match="pgvector:corpus") as raised:
        store.similarity_search("1 0", filter=filter)
    assert "MARKER" not in "".join(traceback.format_exception(raised.value))


def test_what_cannot_be_carried_over_is_refused(build, vault, pg_url):
    store = PrivRAGVectorStore(vault, Words(), include=[build("memory", ["1 0"])])
    with pytest.raises(InvalidValueError, match="function"):
        store.similarity_search("1 0", filter=lambda metadata: True)
    with pytest.raises(InvalidValueError, match="outside corpus"):
        store.hybrid_search("1 0")
    assert store.hybrid_search("1 0", include=[]) == []
    with pytest.raises(InvalidTypeError, match="Chroma"):
        PrivRAGVectorStore(vault, Words(), include=[store.as_retriever()])
    with pytest.raises(InvalidTypeError, match="list"):
        PrivRAGVectorStore(vault, Words(), include=build("memory", []))
    asynchronous = PGVector(DeterministicFakeEmbedding(size=2), connection=pg_url, async_mode=True)
    with pytest.raises(InvalidValueError, match="async_mode"):
        PrivRAGVectorStore(vault, Words(), include=[asynchronous])
