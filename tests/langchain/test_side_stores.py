"""The byte store and the record manager, in the pipelines that use them."""

import asyncio
import random
from functools import partial

import pytest
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_classic.retrievers import MultiVectorRetriever, ParentDocumentRetriever
from langchain_core.documents import Document
from langchain_core.indexing import InMemoryRecordManager, aindex, index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter

from langchain_privrag import PrivRAGByteStore, PrivRAGRecordManager, PrivRAGVectorStore
from privrag import Area, InvalidTypeError, InvalidValueError, Key, KnowledgeBase
from tests.support.langchain import Words

run_index = partial(index, source_id_key="source", key_encoder="sha256")
DOCUMENTS = [Document(f"text {n}", metadata={"source": f"file{n % 3}"}) for n in range(9)]


def parents(vault):
    return ParentDocumentRetriever(
        vectorstore=PrivRAGVectorStore(vault, Words()),
        byte_store=PrivRAGByteStore(vault),
        child_splitter=RecursiveCharacterTextSplitter(chunk_size=12, chunk_overlap=0),
        search_kwargs={"k": 1},
    )


def test_parent_documents_outlive_a_restart_and_stay_private(url, master, key):
    parent = Document("apple pie \ud800 and\n\nplum tart", metadata={"source": "recipes"})
    with KnowledgeBase.create(url, master) as kb:
        parents(kb.create_vault("alice", key)).add_documents([parent, Document("car")], ["p", "q"])
    with KnowledgeBase.open(url, master) as kb:
        retriever = parents(kb.unlock("alice", key))
        assert retriever.invoke("plum") == asyncio.run(retriever.ainvoke("plum")) == [parent]
        assert parents(kb.create_vault("bob", key)).docstore.mget(["p"]) == [None]


def test_multi_vector_retriever(vault):
    store = PrivRAGVectorStore.from_texts(["summary"], Words(), [{"doc_id": "p"}], vault=vault)
    retriever = MultiVectorRetriever(vectorstore=store, byte_store=PrivRAGByteStore(vault))
    retriever.docstore.mset([("p", Document("the whole text"))])
    assert retriever.invoke("summary") == [Document("the whole text")]
    assert vault.count() == 1


def test_cached_embeddings(vault):
    model = Words()
    for _ in range(2):
        cached = CacheBackedEmbeddings.from_bytes_store(
            model, PrivRAGByteStore(vault), query_embedding_cache=True, key_encoder="sha256"
        )
        assert cached.embed_documents(["1 2", "3 4"]) == [[1, 2], [3, 4]]
        assert cached.embed_query("5 6") == [5, 6]
    assert model.texts == ["1 2", "3 4", "5 6"]


def test_byte_store_arguments(vault):
    store = PrivRAGByteStore(vault)
    store.mset(iter([("a", b"1"), ("a", b"2")]))
    assert store.mget(iter(["a", "b", "a"])) == [b"2", None, b"2"]
    assert PrivRAGByteStore(vault, "other").mget(["a"]) == [None]
    with pytest.raises(InvalidTypeError, match="byte_store="):
        store.mset([("b", b""), ("c", Document("text"))])
    for method in (store.mget, store.mdelete):
        with pytest.raises(InvalidTypeError, match="list"):
            method("a")
    assert list(store.yield_keys()) == ["a"]


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("cleanup", [None, "incremental", "full", "scoped_full"])
def test_index_does_what_it_does_with_langchains_own_parts(vault, cleanup, awaited):
    rng, model = random.Random(cleanup), InMemoryVectorStore(Words())
    model_records, store = InMemoryRecordManager("model"), PrivRAGVectorStore(vault, Words())
    kept = PrivRAGRecordManager(vault)
    for turn in range(8):
        documents = rng.choices(DOCUMENTS, k=rng.randrange(9))
        options = {"cleanup": cleanup, "batch_size": 3, "cleanup_batch_size": 2}
        options |= {"force_update": turn == 5, "source_id_key": "source", "key_encoder": "sha256"}
        records = kept if turn % 3 else PrivRAGRecordManager(vault)
        if awaited:
            result = asyncio.run(aindex(documents, records, store, **options))
        else:
            result = index(documents, records, store, **options)
        assert result == index(documents, model_records, model, **options)
        assert {chunk.id for chunk in vault.chunks()} == set(model.store)
        assert set(records.list_keys()) == set(model.store)


def added(vault):
    store = PrivRAGVectorStore(vault, Words())
    return run_index(DOCUMENTS, PrivRAGRecordManager(vault), store)["num_added"]


def test_chunks_that_left_the_vault_are_indexed_again(kb, key, vault):
    assert (added(vault), added(vault)) == (9, 0)
    assert added(kb.create_vault("bob", Key.generate())) == 9
    vault.delete(filter={"source": "file1"})
    assert added(vault) == 3
    vault.clear()
    assert (added(vault), added(vault)) == (9, 0)
    kb.erase("alice")
    assert added(kb.create_vault("alice", key)) == 9


def test_records_may_track_another_store(vault):
    records, store = PrivRAGRecordManager(vault), InMemoryVectorStore(Words())
    assert [run_index(DOCUMENTS, records, store)["num_added"] for _ in range(2)] == [9, 0]


def test_records(vault):
    records = PrivRAGRecordManager(vault)
    records.update(["a", "b"], group_ids=["g", 7])
    middle = records.get_time()
    records.update(["c"])
    assert records.exists(["c", "x", "a"]) == [True, False, True]
    assert set(records.list_keys(before=middle)) == {"a", "b"}
    assert records.list_keys(after=middle) == ["c"]
    assert records.list_keys(before=middle, group_ids=[7]) == ["b"]
    assert len(records.list_keys(limit=2)) == 2
    assert records.list_keys(group_ids=[]) == PrivRAGRecordManager(vault, "other").list_keys() == []
    PrivRAGRecordManager(vault).update(["a"], group_ids=["g"])
    assert records.list_keys(before=middle) == ["b"]
    with pytest.raises(InvalidValueError, match="2 keys but 1 group_ids"):
        records.update(["x", "y"], group_ids=["g"])
    with pytest.raises(InvalidValueError, match="future"):
        records.update(["x"], time_at_least=middle + 3600)
    assert records.exists(["x"]) == [False]


def test_incremental_cleanup_scans_the_records_once(vault, monkeypatch):
    scans, items = [], Area.items
    monkeypatch.setattr(Area, "items", lambda area: scans.append(area) or items(area))
    store = PrivRAGVectorStore(vault, Words())
    run_index(DOCUMENTS, PrivRAGRecordManager(vault), store, cleanup="incremental", batch_size=1)
    assert len(scans) == 1
