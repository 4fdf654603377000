"""Indexes, engines and retrievers over a vault, sync and async."""

import asyncio
import pickle
import subprocess
import sys
import threading

import pytest
from llama_index.core import Document, QueryBundle, Settings, VectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.vector_stores import VectorStoreQuery

from llamaindex_privrag import (
    LocalEmbedding,
    PrivRAGKVStore,
    PrivRAGRetriever,
    PrivRAGVectorStore,
    storage_context,
)
from privrag import Area, ClosedError, InvalidValueError, Key, Vault
from tests.support.llamaindex import group, node, where


@pytest.fixture
def index(kb, store):
    bob = kb.create_vault("bob", Key.generate())
    for vault, text in ((bob, "allergy to latex"), (kb.public, "an allergy can cause a rash")):
        other = VectorStoreIndex.from_vector_store(PrivRAGVectorStore(vault))
        other.insert(Document(text=text))
    index = VectorStoreIndex.from_vector_store(store)
    index.insert(Document(id_="chart", text="allergy to penicillin", metadata={"year": 2024}))
    return index


def check_context(answer):
    """The mock model answers with its prompt."""
    assert "penicillin" in str(answer)
    assert "rash" in str(answer)
    assert "latex" not in str(answer)
    assert "privrag" not in str(answer)


async def test_query_engines(index, vault):
    own = RetrieverQueryEngine.from_args(PrivRAGRetriever(vault, similarity_top_k=9))
    for engine in (index.as_query_engine(similarity_top_k=9), own):
        check_context(engine.query("allergy"))
        check_context(await engine.aquery("allergy"))


@pytest.mark.parametrize("mode", ["context", "condense_question", "condense_plus_context"])
def test_chat_engines(index, mode):
    check_context(index.as_chat_engine(mode, similarity_top_k=9).chat("allergy"))
    check_context(asyncio.run(index.as_chat_engine(mode, similarity_top_k=9).achat("allergy")))


@pytest.mark.parametrize("mode", ["default", "mmr", "sparse", "text_search", "hybrid"])
async def test_the_retriever_matches_the_indexs(index, vault, model, mode):
    for options in ({}, {"similarity_top_k": 1}, {"filters": group(where("year", ">", 2000))}):
        options["vector_store_query_mode"] = mode
        wanted = index.as_retriever(**options).retrieve("allergy")
        assert len(wanted) == (2 if len(options) == 1 else 1)
        retriever = PrivRAGRetriever(vault, embed_model=model, **options)
        assert retriever.retrieve("allergy") == wanted
        model.calls.clear()
        assert await retriever.aretrieve("allergy") == wanted
        assert model.calls == ([] if mode in ("sparse", "text_search") else ["async"])


def test_the_retrievers_scope(index, kb, vault):
    for options in ({"public": False}, {"doc_ids": ["chart"]}):
        retriever = PrivRAGRetriever(vault, **options)
        assert [hit.text for hit in retriever.retrieve("rash")] == ["allergy to penicillin"]
    kb.lock("alice")
    with pytest.raises(ClosedError):
        retriever.retrieve("rash")


def test_the_retriever_never_picks_a_hosted_model(store, vault, monkeypatch):
    monkeypatch.setattr(Settings, "_embed_model", None)
    store.add([node("a")])
    retriever = PrivRAGRetriever(vault)
    assert retriever.retrieve(QueryBundle("", embedding=[1, 0, 0]))[0].id_ == "a"
    with pytest.raises(InvalidValueError, match="embed_model"):
        retriever.retrieve("question")


def test_a_public_id_does_not_hide_a_private_one(kb, vault, store, model):
    vault.add(["mine"], [model.get_text_embedding("a b")], ids=["1"])
    kb.public.add(["everyone's"], [model.get_text_embedding("a")], ids=["1"])
    for retriever in (
        VectorStoreIndex.from_vector_store(store).as_retriever(),
        PrivRAGRetriever(vault),
    ):
        assert [hit.text for hit in retriever.retrieve("a")] == ["everyone's", "mine"]


async def test_async_calls_leave_the_event_loop(store, vault, model, monkeypatch):
    context, kv = storage_context(vault), PrivRAGKVStore(vault)
    index, threads = VectorStoreIndex([], storage_context=context), []

    def noting(method):
        def noted(*args, **kwargs):
            threads.append(threading.current_thread())
            return method(*args, **kwargs)

        return noted

    for name in ("add", "get", "chunks", "count", "delete", "clear", "search"):
        monkeypatch.setattr(Vault, name, noting(getattr(Vault, name)))
    for name in ("get", "items", "put", "delete"):
        monkeypatch.setattr(Area, name, noting(getattr(Area, name)))
    pipeline = IngestionPipeline(
        transformations=[SentenceSplitter(), model],
        vector_store=store,
        docstore=context.docstore,
        docstore_strategy="upserts_and_delete",
    )
    await pipeline.arun(documents=[Document(id_=name, text=name) for name in "abcd"])
    await pipeline.arun(documents=[Document(id_=name, text=name * 2) for name in "abc"])
    query = VectorStoreQuery(await model.aget_query_embedding("aa"))
    [first] = (await store.aquery(query)).nodes
    assert first.text == "aa"
    await store.adelete_nodes([first.id_])
    await store.adelete("b")
    assert [hit.text for hit in await PrivRAGRetriever(vault).aretrieve("cc")] == ["cc"]
    await index.ainsert(Document(id_="e", text="e"))
    assert await index.arefresh_ref_docs([Document(id_="e", text="ee")]) == [True]
    await store.aclear()
    assert await store.aget_nodes() == []
    await kv.aput("k", {"v": 1})
    await kv.aput_all([("l", {"v": 2})])
    assert (await kv.aget("k"), await kv.adelete("k")) == ({"v": 1}, True)
    assert await kv.aget_all() == {"l": {"v": 2}}
    assert threads
    assert threading.current_thread() not in threads
    assert set(model.calls) == {"async"}


async def test_the_local_model(kb, key):
    local = LocalEmbedding()
    texts = ["Penicillin gave her hives.", "The invoice is overdue."]
    store = PrivRAGVectorStore(kb.create_vault("alice", key))
    pipeline = IngestionPipeline(transformations=[SentenceSplitter(), local], vector_store=store)
    await pipeline.arun(documents=[Document(text=text) for text in texts])
    for model in (pickle.loads(pickle.dumps(local)), local):
        retriever = PrivRAGRetriever(store.client, model, similarity_top_k=1)
        assert retriever.retrieve("any drug allergies?")[0].text == texts[0]
        assert (await retriever.aretrieve("unpaid bills"))[0].text == texts[1]
    with pytest.raises(InvalidValueError, match="only local model"):
        LocalEmbedding(model_name="another")


def test_a_missing_extra_is_named():
    program = """
import sys
def error_of(statement):
    try:
        exec(statement)
    except ImportError as error:
        print(error)
sys.modules["fastembed"] = sys.modules["llama_index"] = None
error_of("import llamaindex_privrag")
del sys.modules["llama_index"]
import llamaindex_privrag
error_of("llamaindex_privrag.LocalEmbedding()")
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    framework, local = run.stdout.splitlines()
    assert "privrag[llamaindex]" in framework
    assert "privrag[local]" in local
