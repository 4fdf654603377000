import datetime
import multiprocessing
import pickle
import uuid

import numpy as np
import pytest
from langchain_core.documents import Document

from langchain_privrag import PrivRAGVectorStore
from privrag import InvalidTypeError, InvalidValueError, PrivRAGError
from tests.support.langchain import AsyncOnly, Awaited, Words, ids


def pairs(store, texts):
    return [(text, store.embeddings.vector(text)) for text in texts]


WRITES = {
    "texts": lambda store, texts, metas, ids: store.add_texts(texts, metas, ids=ids),
    "documents": lambda store, texts, metas, ids: store.add_documents(
        [Document(t, metadata=m) for t, m in zip(texts, metas or [{}] * len(texts), strict=True)],
        ids=ids,
    ),
    "FAISS's embeddings": lambda store, texts, metas, ids: store.add_embeddings(
        iter(pairs(store, texts)), metas, ids
    ),
    "PGVector's embeddings": lambda store, texts, metas, ids: store.add_embeddings(
        texts, [vector for _, vector in pairs(store, texts)], metas, ids
    ),
    "embeddings by keyword": lambda store, texts, metas, ids: store.add_embeddings(
        texts=texts, embeddings=[v for _, v in pairs(store, texts)], metadatas=metas, ids=ids
    ),
}


@pytest.fixture(params=WRITES)
def add(request, store):
    return lambda texts, metas=None, ids=None: WRITES[request.param](store, texts, metas, ids)


def test_ids(add, store, vault):
    assert add([]) == []
    add(["1 0"], ids=["a"])
    assert add(["1 1", "1 2"], ids=["a", "a"]) == ["a", "a"]
    assert [chunk.text for chunk in vault.chunks()] == ["1 2"]
    unique = uuid.uuid4()
    given = add(["2 1", "2 2", "2 3", "2 4"], ids=["x", None, 7, unique])
    assert given == ["x", given[1], "7", str(unique)]
    assert ids(store.get_by_ids([unique, "unknown", given[1], 7])) == [given[3], given[1], "7"]


def test_values_come_back_the_same(add, store):
    metadata = {
        "when": datetime.datetime(2024, 5, 1, 8, tzinfo=datetime.UTC),
        "day": datetime.date(2024, 5, 1),
        "none": None,
        "nested": {"list": [1, {"a": []}]},
        "numbers": [np.int64(3), np.float32(0.5)],
        "file": "caf\udce9.txt",
        7: "not a string key",
    }
    add(["lone \ud800 surrogate"], [metadata], ["caf\udce9"])
    expected = Document("lone \ud800 surrogate", id="caf\udce9", metadata=metadata)
    assert store.get_by_ids(["caf\udce9"]) == store.similarity_search("lone") == [expected]
    assert store.keyword_search("surrogate") == [expected]


@pytest.mark.parametrize(
    ("texts", "metadatas", "chunk_ids", "message"),
    [
        (["1 0", "1 1", "1 2"], None, ["a", "b"], "3 texts but 2 ids"),
        (["1 0", "1 1"], None, "ab", "ids must be a list"),
        (["1 0 0"], None, None, r"3 dimensions.* of 2"),
        (["1 0", "nan 1"], None, None, "row 1 holds NaN"),
        (["1 0", "inf 1"], None, None, "row 1 holds NaN or infinity"),
        (["1 0"], [{"_privrag_node": 1}], None, "reserved"),
        (["1 0"], [{"a": object()}], None, "cannot be stored"),
    ],
)
def test_bad_input_writes_nothing(add, vault, texts, metadatas, chunk_ids, message):
    add(["5 5"], ids=["a"])
    with pytest.raises(PrivRAGError, match=message):
        add(texts, metadatas, chunk_ids)
    assert [chunk.text for chunk in vault.chunks()] == ["5 5"]


def test_a_bad_call_fails_before_the_embedder_is_paid(store, vault):
    for call, message in [
        (lambda: store.add_texts("abc"), "not a single str"),
        (lambda: store.add_texts(["a", None]), r"texts\[1\]"),
        (lambda: store.add_texts(["a", "b"], [{}]), "2 texts but 1 metadatas"),
        (lambda: store.add_texts(["a"], {"k": 1}), "not a single dict"),
        (lambda: store.add_texts(["a"], metadata=[{}]), "unknown option 'metadata'"),
        (lambda: store.add_documents(Document("a")), "not a single Document"),
        (lambda: store.add_documents(["a"]), "add_texts"),
        (lambda: store.add_embeddings([[1.0, 2.0, 3.0]]), "pairs"),
        (lambda: store.add_embeddings(["a"]), "vectors must be a list"),
        (lambda: store.get_by_ids("abc"), "not a single str"),
        (lambda: store.similarity_search(["a"]), "must be a string"),
    ]:
        with pytest.raises(PrivRAGError, match=message):
            call()
    assert store.embeddings.texts == []
    assert vault.count() == 0


def test_documents_keep_their_ids_and_are_not_changed(store):
    documents = [Document("a", id="own"), Document("b")]
    assert store.add_documents(iter(documents), ids=None)[0] == "own"
    assert store.add_documents(documents, ids=[None, "given"]) == ["own", "given"]
    assert documents == [Document("a", id="own"), Document("b")]


def test_delete(store, vault, kb):
    PrivRAGVectorStore(kb.public, Words()).add_texts(["public"], [{"n": 1}], ids=["a"])
    store.add_texts(list("abcd"), [{"n": n} for n in (1, 1, 2, 3)], ids=list("abcd"))
    assert (
        store.delete([]) is store.delete(["unknown"]) is store.delete([], filter={"n": 1}) is True
    )
    for arguments in ({}, {"ids": None}, {"filter": {}}):
        with pytest.raises(InvalidValueError, match=r"clear\(\)"):
            store.delete(**arguments)
    for arguments in ({"ids": "abcd"}, {"ids": ["a"], "where": {"n": 2}}):
        with pytest.raises(InvalidTypeError):
            store.delete(**arguments)
    assert vault.count() == 4
    store.delete(["a", "c"], filter={"n": 1})
    store.delete(filter=lambda metadata: metadata["n"] == 3)
    assert ids(vault.chunks()) == ["b", "c"]
    store.clear()
    assert (vault.count(), kb.public.count()) == (0, 1)


@pytest.mark.parametrize("awaited", [False, True])
def test_constructors(vault, kb, awaited):
    kind = Awaited(PrivRAGVectorStore) if awaited else PrivRAGVectorStore
    embedding = AsyncOnly() if awaited else Words()
    kb.public.add(["public"], [[1, 0]])
    empty = kind.from_texts([], embedding, vault=vault, public=False)
    assert empty
    assert empty.similarity_search_by_vector([1, 0]) == []
    kind.from_texts(["1 0"], embedding, [{"n": 1}], ids=["a"], vault=vault)
    kind.from_documents(iter([Document("1 1", id="b")]), embedding, ids=None, vault=vault)
    kind.from_embeddings([("c", [0, 1])], embedding, ids=["c"], vault=vault)
    assert ids(empty.similarity_search_by_vector([1, 0])) == ["a", "b", "c"]
    with pytest.raises(InvalidTypeError, match="vault="):
        kind.from_texts(["1 0"], embedding)
    with pytest.raises(InvalidTypeError, match="persist_directory"):
        kind.from_documents([Document("1 0")], embedding, vault=vault, persist_directory=".")
    assert vault.count() == 3


def test_a_store_needs_a_vault_and_an_embedder_and_is_not_pickled(vault, kb):
    for arguments in [(kb, Words()), ("alice", Words()), (vault, None), (Words(), vault)]:
        with pytest.raises(InvalidTypeError):
            PrivRAGVectorStore(*arguments)
    with pytest.raises(InvalidTypeError, match="include="):
        PrivRAGVectorStore(vault, Words(), public=kb.public)
    with pytest.raises(InvalidTypeError, match="pickle"):
        pickle.dumps(PrivRAGVectorStore(vault, Words()))


def test_search_fork_search(vault):
    store = PrivRAGVectorStore.from_texts([f"word{n}" for n in range(500)], Words(), vault=vault)
    first = store.hybrid_search("word7", k=1)

    def child():
        assert store.hybrid_search("word7", k=1) == first
        store.add_texts(["child"], ids=["child"])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert ids(store.similarity_search("child", k=1)) == ["child"]
