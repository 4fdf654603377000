"""What one framework wrote, the other reads."""

from datetime import date

import pytest
from langchain_core.documents import Document
from llama_index.core import Document as LlamaDocument
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import IndexNode, TextNode

import langchain_privrag
import llamaindex_privrag
from tests.support.llamaindex import ForLangChain, Words, group, where

METADATA = {"year": 2024, "seen": date(2024, 5, 6), "tags": ["a", {"b": None}], "doc_id": "own"}


@pytest.fixture
def langchain(vault):
    return langchain_privrag.PrivRAGVectorStore(vault, ForLangChain())


@pytest.fixture
def llamaindex(vault):
    store = llamaindex_privrag.PrivRAGVectorStore(vault)
    return VectorStoreIndex.from_vector_store(store, Words())


def test_langchain_writes_and_llamaindex_reads(langchain, llamaindex):
    langchain.add_texts(["takes warfarin", "broke an arm"], [METADATA, {}], ids=["a", "b"])
    hit = llamaindex.as_retriever().retrieve("warfarin")[0]
    assert hit.node == TextNode(id_="a", text="takes warfarin", metadata=METADATA)
    recent = llamaindex.as_retriever(filters=group(where("year", ">", 2000)))
    assert [hit.id_ for hit in recent.retrieve("arm")] == ["a"]
    llamaindex.delete_nodes(["a"])
    assert langchain.get_by_ids(["a", "b"]) == [Document("broke an arm", id="b")]


def test_llamaindex_writes_and_langchain_reads(langchain, llamaindex):
    llamaindex.insert(LlamaDocument(text="takes warfarin", metadata=METADATA))
    llamaindex.insert_nodes([IndexNode(id_="b", text="broke an arm", index_id="x")])
    first = llamaindex.vector_store.get_nodes()[0]
    wanted = [Document("takes warfarin", id=first.id_, metadata=METADATA)]
    assert langchain.similarity_search("arm", filter={"doc_id": "own"}) == wanted
    assert langchain.get_by_ids([first.id_, "b"]) == [*wanted, Document("broke an arm", id="b")]
    langchain.delete(["b"])
    assert llamaindex.vector_store.get_nodes() == [first]


def test_both_rank_score_and_mark_alike(kb, langchain, llamaindex):
    public = langchain_privrag.PrivRAGVectorStore(kb.public, ForLangChain())
    public.add_texts(["warfarin thins the blood"])
    langchain.add_texts(["takes warfarin"])
    llamaindex.insert(LlamaDocument(text="stopped warfarin today"))
    ours = llamaindex.as_retriever(similarity_top_k=4).retrieve("warfarin")
    theirs = langchain.similarity_search_with_score("warfarin")
    assert [(hit.id_, hit.text, hit.metadata, hit.score) for hit in ours] == [
        (found.id, found.page_content, found.metadata, score) for found, score in theirs
    ]
    marked = {hit.text: hit.metadata for hit in ours if hit.metadata}
    assert (len(ours), marked) == (3, {"warfarin thins the blood": {"privrag_source": "public"}})
