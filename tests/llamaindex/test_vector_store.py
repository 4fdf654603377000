import copy
import os
import pickle

import numpy as np
import pytest
from llama_index.core import StorageContext
from llama_index.core.schema import Document, TextNode
from llama_index.core.vector_stores import VectorStoreQuery

from llamaindex_privrag import PrivRAGVectorStore
from privrag import InvalidTypeError, InvalidValueError, Key, PrivRAGError
from tests.support.llamaindex import ask, group, node, where


def ids(store):
    return [one.id_ for one in store.get_nodes()]


def test_results_equal_an_exact_search_over_own_and_public_nodes(kb, store):
    vectors = np.random.default_rng(0).normal(size=(90, 8))
    other = PrivRAGVectorStore(kb.create_vault("bob", Key.generate()))
    for start, target in ((0, store), (30, PrivRAGVectorStore(kb.public)), (60, other)):
        target.add([node(str(row), vectors[row]) for row in range(start, start + 30)])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for row in (0, 30, 60, 89):
        cosines = units[:60] @ units[row]
        best = np.argsort(-cosines)[:7]
        result = ask(store, vectors[row], 7)
        assert result.ids == [one.id_ for one in result.nodes] == list(map(str, best))
        assert result.similarities == pytest.approx(cosines[best], abs=1e-5)


def test_other_sources_are_marked_and_their_ids_kept_distinct(kb, vault):
    team = vault.create_group("ward")
    vault.add(["mine", "far"], [[1, 0, 0], [-1, 0, 0]], ids=["1", "2"])
    team.add(["ours", "ours too"], [[1, 0.1, 0], [1, 0.2, 0]], ids=["1", "3"])
    kb.public.add(["all", "b", "c"], [[1, 0.3, 0], [1, 0.4, 0], [1, 0.5, 0]], ids=["1", "2", "3"])
    result = ask(PrivRAGVectorStore(vault, include=[team]), k=6)
    assert result.ids == ["1", "ward:1", "3", "public:1", "public:2", "public:3"]
    sources = [one.metadata.get("privrag_source") for one in result.nodes]
    assert sources == [None, "ward", "ward", "public", "public", "public"]
    assert result.nodes[3].get_content("llm") == "all"
    alone = PrivRAGVectorStore(vault, public=False, include=[PrivRAGVectorStore(team)])
    assert ask(alone).ids == ["1", "ward:1", "3", "2"]


def test_only_queries_reach_the_public_corpus(kb, store):
    PrivRAGVectorStore(kb.public).add([node("p", doc="d", tag="x")])
    assert store.get_nodes() == store.get_nodes(["p"]) == []
    store.delete("d")
    store.delete_nodes(["p"])
    store.delete_nodes(filters=group(where("tag", "==", "x")))
    store.clear()
    assert ask(store).ids == ["p"]


def test_an_empty_store_is_usable_and_not_swapped_for_a_plaintext_one(store):
    assert store.add([]) == []
    assert (ask(store).nodes, ask(store).ids, ask(store).similarities) == ([], [], [])
    assert StorageContext.from_defaults(vector_store=store).vector_store is store


def test_an_id_added_again_or_twice_keeps_the_last(store):
    store.add([node("a", text="one", doc="old")])
    assert store.add([node("a", text="two"), node("a", text="three")]) == ["a", "a"]
    store.delete("old")
    assert [one.text for one in store.get_nodes()] == ["three"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("text", "must be a list"),
        (node("b"), "must be a list"),
        (None, "must be a list"),
        ([node("b"), "text"], r"nodes\[1\] must be a node"),
        ([node("b"), TextNode(text="t")], "row 1 has no embedding"),
        ([node("b"), node("c", [1, float("nan"), 0])], "row 1 holds NaN"),
        ([node("b"), node("c", [1, float("inf"), 0])], "row 1 holds NaN or infinity"),
        ([node("b", [1, 0, 0, 0])], r"4\b.*\b3|3\b.*\b4"),
        ([node("b"), node("c", thing=object())], "cannot be stored"),
    ],
)
def test_bad_nodes_are_refused_and_nothing_is_written(store, nodes, message):
    store.add([node("a")])
    with pytest.raises(PrivRAGError, match=message):
        store.add(nodes)
    assert ids(store) == ["a"]


def test_dimensions_that_differ_are_named(kb, store):
    store.add([node("a")])
    with pytest.raises(InvalidValueError, match=r"4\b.*\b3"):
        ask(store, [1, 0, 0, 0])
    kb.public.add(["p"], [[1, 0]])
    with pytest.raises(InvalidValueError, match=r"3\b.*public.*\b2"):
        ask(store)


@pytest.fixture
def filled(store):
    store.add([node("a1", doc="a", n=1), node("a2", doc="a", n=2), node("b1", doc="b", n=1)])
    return store


def test_doc_ids_and_node_ids(filled):
    assert sorted(ask(filled, doc_ids=["a"]).ids) == ["a1", "a2"]
    assert sorted(ask(filled, node_ids=["a1", "b1", "none"]).ids) == ["a1", "b1"]
    assert ask(filled, node_ids=["a1", "b1"], doc_ids=["a"]).ids == ["a1"]
    assert ask(filled, doc_ids=["a"], filters=group(where("n", "==", 2))).ids == ["a2"]
    assert len(ask(filled, node_ids=[]).ids) == 3
    assert ask(filled, doc_ids=[]).ids == []
    with pytest.raises(InvalidTypeError, match="doc_ids must be a list"):
        ask(filled, doc_ids="ab")


def test_get_nodes(filled):
    def got(*arguments):
        return [one.id_ for one in filled.get_nodes(*arguments)]

    ones = group(where("n", "==", 1))
    assert got(["b1", "none", "a1"]) == got(["b1", "a2", "a1"], ones) == ["b1", "a1"]
    assert got(None, ones) == ["a1", "b1"]
    assert got([]) == got([], ones) == []


def test_deletes(filled):
    filled.delete_nodes([])
    filled.delete_nodes([], group(where("n", "==", 1)))
    filled.delete("unknown")
    filled.delete("a1")
    assert len(ids(filled)) == 3
    filled.delete_nodes(["a1", "a2"], group(where("n", "==", 1)))
    assert ids(filled) == ["a2", "b1"]
    filled.delete("a")
    assert ids(filled) == ["b1"]
    filled.clear()
    assert ids(filled) == []


def test_an_unsplit_document_is_its_own_source(store):
    store.add([Document(id_="d", text="whole", embedding=[1, 0, 0]), node("n")])
    assert ask(store, doc_ids=["d"]).ids == ["d"]
    store.delete("d")
    assert ids(store) == ["n"]


@pytest.mark.parametrize(
    "everything",
    [
        None,
        group(),
        group(condition="or"),
        group(condition="not"),
        group(group(), group()),
        group(group(), where("n", "==", 1), condition="or"),
    ],
)
def test_a_delete_that_selects_nothing_points_to_clear(filled, everything):
    with pytest.raises(InvalidValueError, match=r"clear\(\)"):
        filled.delete_nodes(filters=everything)
    with pytest.raises(InvalidValueError, match=r"clear\(\)"):
        filled.delete()
    assert len(ids(filled)) == 3


def test_nothing_is_silently_ignored(filled):
    calls = {
        "where": lambda: ask(filled, options={"where": {"n": 1}}),
        "filter": lambda: filled.delete_nodes(["a1"], filter={"n": 2}),
        "namespace": lambda: filled.delete("a", namespace="x"),
        "svm": lambda: ask(filled, mode="svm"),
        "embedding_field": lambda: ask(filled, embedding_field="other"),
        "MetadataFilters": lambda: ask(filled, filters={"n": 1}),
        "query_str": lambda: ask(filled, mode="hybrid"),
        "needs an embedding": lambda: filled.query(VectorStoreQuery(query_str="")),
        "must be a string": lambda: filled.delete(["a"]),
        "must be a list": lambda: filled.delete_nodes("a1"),
        "expected a vault": lambda: PrivRAGVectorStore("alice"),
        "include takes": lambda: PrivRAGVectorStore(filled.client, include=["ward"]),
    }
    for message, call in calls.items():
        with pytest.raises(PrivRAGError, match=message):
            call()
    assert len(ids(filled)) == 3


def test_mmr(store):
    store.add([node("a", [1, 0.1, 0]), node("twin", [1, 0.11, 0]), node("other", [1, -0.8, 0])])

    def picked(options=None, **query):
        return ask(store, k=2, mode="mmr", options=options, **query).ids

    assert picked() == picked({"mmr_threshold": 0}) == ["a", "other"]
    assert picked({"mmr_threshold": 1}) == picked(mmr_threshold=1) == ["a", "twin"]
    assert picked({"mmr_prefetch_k": 2}) == picked({"mmr_prefetch_factor": 1}) == ["a", "twin"]
    with pytest.raises(InvalidValueError, match="mmr_prefetch_k or"):
        picked({"mmr_prefetch_k": 2, "mmr_prefetch_factor": 1})


def test_keyword_and_hybrid_modes(kb, store):
    store.add([node("near", text="a mild rash"), node("code", [0, 1, 0], "took RX4471 daily")])
    kb.public.add(["RX4471 is an antibiotic taken for a week"], [[0, 0, 1]], ids=["leaflet"])
    for mode in ("sparse", "text_search"):
        query = VectorStoreQuery(query_str="rx4471", mode=mode, similarity_top_k=5)
        assert store.query(query).ids == ["code", "leaflet"]
        query.sparse_top_k = 1
        assert store.query(query).ids == ["code"]
    hybrid = {"mode": "hybrid", "query_str": "RX4471"}
    assert ask(store, k=1, alpha=1, **hybrid).ids == ["near"]
    assert ask(store, k=1, alpha=0, **hybrid).ids == ["code"]
    assert ask(store, **hybrid).ids == ["code", "leaflet", "near"]
    assert ask(store, hybrid_top_k=2, **hybrid).ids == ["code", "leaflet"]


def test_the_vault_shows_nowhere_and_survives_copies(filled):
    with pytest.raises(InvalidTypeError, match="do not pickle"):
        pickle.dumps(filled)
    assert set(filled.to_dict()) == {"class_name", "stores_text", "is_embedding_query"}
    assert "alice" not in repr(filled)
    assert ids(copy.deepcopy(filled)) == ids(filled) == ["a1", "a2", "b1"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_search_fork_search(filled):
    before = ask(filled).ids
    if (child := os.fork()) == 0:
        try:
            filled.add([node("child", [0, 1, 0])])
            os._exit(ask(filled, k=3).ids != before)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert ask(filled).ids == [*before, "child"]
