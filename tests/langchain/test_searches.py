import asyncio
import pickle
import threading

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.runnables import ConfigurableField
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from langchain_privrag import (
    PrivRAGByteStore,
    PrivRAGRecordManager,
    PrivRAGRetriever,
    PrivRAGVectorStore,
)
from privrag import Area, InvalidTypeError, InvalidValueError, Key, PrivRAGError, Vault
from tests.support.langchain import AsyncOnly, Awaited, Words, ids

TYPES = ["similarity", "similarity_score_threshold", "mmr", "keyword", "hybrid"]
METHODS = [
    name
    for name in dir(PrivRAGVectorStore)
    if name.startswith(("similarity_search", "max_marginal", "keyword_", "hybrid_"))
]


def paths(store):
    """Every way to search, as a function of a query and options."""

    def method(name):
        ready = store.embeddings.vector if "vector" in name else str
        return lambda query, **options: getattr(store, name)(ready(query), **options)

    def by_type(search_type):
        kind = {"search_type": search_type}
        floor = {"score_threshold": 0} if "threshold" in search_type else {}
        shared = PrivRAGRetriever(embedding=store.embeddings, **kind)
        shared = Awaited(shared) if isinstance(store, Awaited) else shared
        config = {"configurable": {"vault": store.vault}}
        return [
            lambda q, **o: store.search(q, search_type, **o),
            lambda q, **o: store.as_retriever(**kind, **floor | o).invoke(q),
            lambda q, **o: store.as_retriever(**kind, search_kwargs=floor | o).invoke(q),
            lambda q, **o: store.as_retriever(**kind, **floor).invoke(q, **o),
            lambda q, **o: shared.invoke(q, config, **o),
        ]

    return [*map(method, METHODS), *(path for kind in TYPES for path in by_type(kind))]


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"far": True}, {"far"}),
        (lambda metadata: "far" in metadata, {"far"}),
        ({"$or": [{"$and": [{"a": 1}, {"b": 1}]}, {"c": 1}]}, {"ab", "c"}),
        ({"a": 1, "$or": [{"b": 1}, {"c": 1}]}, {"ab"}),
        ({"k": {"$ne": 1}}, {"far", "ab", "a", "c"}),
        ({"document_id": "mine"}, {"a"}),
    ],
)
def test_filters_apply_before_ranking_on_every_path(store, filter, expected):
    store.add_texts(["apple"] * 50, [{"k": 1}] * 50)
    others = {"far": {"far": True}, "ab": {"a": 1, "b": 1}, "c": {"c": 1}}
    others["a"] = {"a": 1, "document_id": "mine"}
    store.add_texts(["apple of quite another kind"] * 4, list(others.values()), ids=list(others))
    for search in paths(store):
        assert set(ids(search("apple", filter=filter))) == expected


def test_options_count_or_raise_on_every_path(store, kb):
    store.add_texts([f"apple {word}" for word in "abcdefg"])
    PrivRAGVectorStore(kb.public, Words()).add_texts(["apple"])
    for search in paths(store):
        assert len(search("apple")) == 4
        assert len(search("apple", k=6, fetch_k=7, verbose=False, filter=None)) == 6
        assert len(search("apple", k=99)) == 8
        assert len(search("apple", k=99, public=False)) == 7
        assert search("apple", k=0) == search("apple", score_threshold=50.0) == []
        for options, message in [
            ({"where": {"a": 1}}, "unknown option 'where'"),
            ({"filters": {"a": 1}}, "unknown option 'filters'"),
            ({"filter": {"year": {"gte": 2022}}}, r"'gte': write '\$gte'"),
            ({"k": -1}, "negative"),
            ({"score_threshold": "high"}, "number"),
        ]:
            with pytest.raises(PrivRAGError, match=message):
                search("apple", **options)


def test_only_hits_from_elsewhere_are_marked_and_no_other_user_shows(store, kb, vault):
    vector = Words().vector("apple")
    kb.create_vault("bob", Key.generate()).add(["apple"], [vector], [{"of": "bob"}])
    kb.public.add(["apple"], [vector], [{"of": "public", "_privrag_node": "x"}], ["1"])
    vault.add(["apple"], [vector], [{"of": "own", "_privrag_node": "x"}], ["1"])
    ward = vault.create_group("ward")
    ward.add(["apple"], [vector], [{"of": "ward"}], ["1"])
    own, public = {"of": "own"}, {"of": "public", "privrag_source": "public"}
    for search in paths(store):
        found = [
            hit[0] if isinstance(hit, tuple) else hit for hit in search("apple", include=[ward])
        ]
        metadatas = sorted((document.metadata for document in found), key=str)
        assert metadatas == [own, public, {"of": "ward", "privrag_source": "ward"}]
        assert len(search("apple")) == 2
    assert store.get_by_ids(["1"])[0].metadata == own
    [found] = PrivRAGVectorStore(kb.public, Words()).similarity_search("apple")
    assert found.metadata == {"of": "public"}
    with_store = PrivRAGVectorStore(vault, Words(), include=[PrivRAGVectorStore(ward, Words())])
    assert len(with_store.similarity_search("apple")) == 3


@pytest.mark.filterwarnings("error")
def test_scores_are_cosines_and_relevance_is_clamped(store):
    store.add_texts(["3 0", "1 1", "-2 0"], ids=["same", "near", "opposite"])
    for search, expected in [
        (store.similarity_search_with_score, [1, 0.5**0.5, -1]),
        (store.similarity_search_with_relevance_scores, [1, 0.5**0.5, 0]),
    ]:
        assert [score for _, score in search("5 0")] == pytest.approx(expected)
        assert ids(search("5 0", score_threshold=0.7)) == ["same", "near"]
    assert len(store.similarity_search_with_relevance_scores("5 0", score_threshold=0)) == 3
    assert len(store.similarity_search("5 0", score_threshold=0)) == 2


def test_dimensions_that_differ_are_named(store, kb):
    store.add_texts(["1 0 0"])
    with pytest.raises(InvalidValueError, match=r"4 dimensions.* of 3"):
        store.similarity_search("1 0 0 0")
    kb.public.add(["x"], [[1, 0]])
    with pytest.raises(InvalidValueError, match=r"3 dimensions.*public.* of 2"):
        store.similarity_search("1 0 0")


@pytest.mark.parametrize("lambda_mult", [0, 0.3, 1])
def test_mmr_picks_what_langchain_would(store, lambda_mult):
    query, *vectors = np.random.default_rng(0).normal(size=(41, 8))
    store.add_embeddings([(str(row), vector) for row, vector in enumerate(vectors)])
    pool = [int(d.page_content) for d in store.similarity_search_by_vector(query, 15)]
    picks = maximal_marginal_relevance(query, [vectors[row] for row in pool], lambda_mult, 5)
    found = store.max_marginal_relevance_search_by_vector(query, 5, 15, lambda_mult)
    assert [int(document.page_content) for document in found] == [pool[pick] for pick in picks]


def test_keywords_need_no_embedder_and_alpha_weighs_them(store):
    store.add_embeddings([("code 77", [0, 1]), ("other", [1, 0])], ids=["words", "vector"])
    assert ids(store.keyword_search("77")) == ["words"]
    assert store.embeddings.texts == []
    assert ids(store.hybrid_search("77 0", 1, alpha=0.1)) == ["words"]
    assert ids(store.as_retriever(search_type="hybrid", k=1, alpha=0.9).invoke("77 0")) == [
        "vector"
    ]
    with pytest.raises(InvalidTypeError, match="alpha"):
        store.similarity_search("77 0", alpha=0.1)


def test_as_retriever(vault):
    store = PrivRAGVectorStore.from_texts(["a", "b"], Words(), vault=vault)
    with pytest.raises(InvalidValueError, match="hybrid"):
        store.as_retriever(search_type="bm25")
    with pytest.raises(InvalidValueError, match="score_threshold"):
        store.as_retriever(search_type="similarity_score_threshold")
    retriever = store.as_retriever(filter={"x": {"$ne": "MARKER"}}, tags=["mine"])
    assert retriever.tags == ["mine"]
    assert "MARKER" not in repr(retriever)
    configurable = retriever.configurable_fields(search_kwargs=ConfigurableField(id="options"))
    assert len(configurable.invoke("a", {"configurable": {"options": {"k": 1}}})) == 1


def test_a_hit_is_an_ordinary_document(vault):
    store = PrivRAGVectorStore.from_texts(["a"], Words(), [{"n": [1]}], ["id"], vault=vault)
    [found], plain = store.similarity_search("a"), Document("a", id="id", metadata={"n": [1]})
    assert found.__getstate__() == plain.__getstate__()
    assert pickle.loads(pickle.dumps(found)).to_json() == plain.to_json()
    found.metadata["n"].append(2)
    assert store.similarity_search("a") == [plain]


def test_no_async_method_touches_the_vault_on_the_event_loop(vault, monkeypatch):
    called = []

    def off_the_loop(method):
        def checked(*args, **kwargs):
            called.append(threading.current_thread())
            return method(*args, **kwargs)

        return checked

    store = Awaited(PrivRAGVectorStore(vault, AsyncOnly()))
    cache, records = PrivRAGByteStore(vault), Awaited(PrivRAGRecordManager(vault))
    for kind in (Vault, Area):
        for name, method in list(vars(kind).items()):
            if callable(method) and not name.startswith("_"):
                monkeypatch.setattr(kind, name, off_the_loop(method))

    async def use_cache():
        await cache.amset([("a", b"")])
        assert [key async for key in cache.ayield_keys()] == ["a"]
        await cache.amget(["a"])
        await cache.amdelete(["a"])

    store.add_texts(["a"], ids=["a"])
    store.add_documents([Document("b")])
    store.add_embeddings([("c", [1] * 32)])
    for search in paths(store):
        search("a")
    store.get_by_ids(["a"])
    store.delete(["a"])
    store.clear()
    asyncio.run(use_cache())
    records.update(["a"])
    records.exists(["a"])
    records.delete_keys(records.list_keys())
    assert len(called) > 40
    assert threading.current_thread() not in called
