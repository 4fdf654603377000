"""The key-value store, the storage context and the caches, across restarts."""

import pickle

import pytest
from llama_index.core import (
    Document,
    StorageContext,
    SummaryIndex,
    TreeIndex,
    VectorStoreIndex,
    load_index_from_storage,
    load_indices_from_storage,
)
from llama_index.core.embeddings import MockMultiModalEmbedding
from llama_index.core.graph_stores import SimplePropertyGraphStore
from llama_index.core.graph_stores.types import EntityNode
from llama_index.core.indices import MultiModalVectorStoreIndex
from llama_index.core.ingestion import IngestionCache, IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import ImageNode, IndexNode, TextNode
from llama_index.core.vector_stores import SimpleVectorStore

from llamaindex_privrag import PrivRAGKVStore, PrivRAGVectorStore, storage_context
from privrag import Area, InvalidTypeError, Key
from tests.support.llamaindex import Words, node


class Failing(Words):
    def _get_text_embedding(self, text):
        if text == "two":
            raise ConnectionError
        return super()._get_text_embedding(text)

    async def _aget_text_embedding(self, text):
        return self._get_text_embedding(text)


def documents(**texts):
    return [Document(id_=id_, text=text) for id_, text in texts.items()]


def texts(vault):
    return sorted(chunk.text for chunk in vault.chunks())


def loaded(vault):
    return load_index_from_storage(storage_context(vault))


class OwnPipeline(IngestionPipeline):
    pass


def pipeline(vault, model, strategy="upserts", kind=IngestionPipeline):
    return kind(
        transformations=[SentenceSplitter(), model],
        vector_store=PrivRAGVectorStore(vault),
        docstore=storage_context(vault).docstore,
        docstore_strategy=strategy,
        cache=IngestionCache(cache=PrivRAGKVStore(vault)),
    )


def test_the_key_value_store(kb, vault, restart):
    kv = PrivRAGKVStore(vault)
    kv.put("", {"empty": "key"})
    kv.put_all([("a", {"n": 1}), ("b", {"n": [2]}), ("a", {"n": 3})], "other", batch_size=2)
    kv.get("b", "other")["n"].append("changed a copy")
    assert PrivRAGKVStore(kb.create_vault("bob", Key.generate())).get_all("other") == {}
    with pytest.raises(InvalidTypeError):
        kv.put_all([("c", {"n": 4}), ("d", {"n": object()})], "other")
    with pytest.raises(InvalidTypeError, match="do not pickle"):
        pickle.dumps(kv)
    vault = restart()
    kv = PrivRAGKVStore(vault)
    assert kv.get_all("other") == {"a": {"n": 3}, "b": {"n": [2]}}
    assert (kv.get("a"), kv.delete("a", "other"), kv.delete("a", "other")) == (None, True, False)
    kv.clear("other")
    assert (kv.get_all("other"), kv.get_all(), vault.count()) == ({}, {"": {"empty": "key"}}, 0)


@pytest.mark.parametrize("override", [False, True])
def test_refresh_update_and_delete_across_restarts(vault, restart, override):
    def index():
        nonlocal vault
        vault = restart()
        return load_index_from_storage(storage_context(vault), store_nodes_override=override)

    VectorStoreIndex.from_documents(
        documents(a="one", b="two"), storage_context(vault), store_nodes_override=override
    )
    assert index().refresh_ref_docs(documents(a="one", b="2", c="3")) == [False, True, True]
    assert texts(vault) == ["2", "3", "one"]
    index().update_ref_doc(*documents(a="1"))
    assert index().refresh_ref_docs(documents(a="1", b="2", c="3")) == [False] * 3
    index().delete_ref_doc("b", delete_from_docstore=True)
    assert texts(vault) == ["1", "3"]
    assert index().refresh_ref_docs(documents(a="1", b="2")) == [False, True]
    found = index().as_retriever(similarity_top_k=9).retrieve("1")
    assert sorted(hit.text for hit in found) == ["1", "2", "3"]


async def test_async_refresh(vault, restart):
    VectorStoreIndex.from_documents(documents(a="one", b="two", c="3"), storage_context(vault))
    await loaded(restart()).adelete_ref_doc("c")
    vault = restart()
    changed = await loaded(vault).arefresh_ref_docs(documents(a="one", b="2", c="3"))
    assert (changed, texts(vault)) == ([False, True, True], ["2", "3", "one"])


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("strategy", ["upserts", "upserts_and_delete", "duplicates_only"])
def test_a_pipeline_adds_again_what_was_cleared(vault, restart, model, strategy, count):
    docs = documents(**{f"d{n}": f"text {n}" for n in range(count)})
    assert len(pipeline(vault, model, strategy).run(documents=docs)) == count
    vault = restart()
    assert pipeline(vault, model, strategy).run(documents=docs) == []
    vault.clear()
    model.calls.clear()
    pipeline(vault, model, strategy).run(documents=docs)
    assert (vault.count(), model.calls) == (count, [])


def test_a_pipeline_replaces_and_deletes(vault, restart, model):
    pipeline(vault, model).run(documents=documents(a="one", b="two", c="three"))
    vault = restart()
    pipeline(vault, model, "upserts_and_delete").run(documents=documents(a="one", b="2"))
    assert texts(vault) == ["2", "one"]


def test_a_pipeline_takes_one_documents_nodes_in_two_runs(vault, model):
    for name in ("first", "second"):
        pipeline(vault, model).run(nodes=[node(name, doc="d")])
    assert texts(vault) == ["first", "second"]


def test_an_erased_user_starts_afresh(kb, vault, key, scheme, model):
    pipeline(vault, model).run(documents=documents(a="one"))
    kb.erase("alice")
    vault = kb.create_vault("alice", key, scheme)
    assert vault.areas() == []
    pipeline(vault, model).run(documents=documents(a="one"))
    assert texts(vault) == ["one"]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_build_that_failed_half_way_is_finished_by_a_refresh(vault, restart, restarted):
    docs, context = documents(a="one", b="two", c="three"), storage_context(vault)
    with pytest.raises(ConnectionError):
        VectorStoreIndex.from_documents(docs, context, embed_model=Failing(), insert_batch_size=1)
    assert texts(vault) == ["one"]
    if restarted:
        context = storage_context(vault := restart())
    VectorStoreIndex([], storage_context=context).refresh_ref_docs(docs)
    assert texts(vault) == ["one", "three", "two"]


@pytest.mark.parametrize("kind", [IngestionPipeline, OwnPipeline])
@pytest.mark.parametrize("strategy", ["upserts", "duplicates_only"])
async def test_the_next_run_finishes_a_pipeline_that_failed(vault, restart, model, strategy, kind):
    docs = documents(a="one", b="two")
    with pytest.raises(ConnectionError):
        pipeline(vault, Failing(), strategy, kind).run(documents=docs)
    with pytest.raises(ConnectionError):
        await pipeline(vault, Failing(), strategy, kind).arun(documents=docs)
    vault = restart()
    pipeline(vault, model, strategy).run(documents=docs)
    assert texts(vault) == ["one", "two"]


def test_a_hash_set_by_hand_is_durable(vault, restart):
    storage_context(vault).docstore.set_document_hash("a", "h")
    docstore = storage_context(restart()).docstore
    assert (docstore.get_document_hash("a"), docstore.get_all_document_hashes()) == (
        "h",
        {"h": "a"},
    )


@pytest.mark.parametrize(("override", "wanted"), [(False, 2), (True, 5)])
def test_a_build_takes_few_area_writes_and_a_load_none(vault, monkeypatch, override, wanted):
    writes, put = [], Area.put
    monkeypatch.setattr(Area, "put", lambda area, items: writes.append(put(area, items)))
    docs = documents(**{f"d{n}": f"text {n}" for n in range(50)})
    VectorStoreIndex.from_documents(docs, storage_context(vault), store_nodes_override=override)
    assert not any(loaded(vault).refresh_ref_docs(docs))
    assert len(writes) == wanted


@pytest.mark.parametrize("override", [False, True])
def test_tracked_nodes_do_not_hide_the_rest(kb, vault, restart, model, override):
    kb.public.add(["public"], [model.get_text_embedding("public")])
    nodes = [TextNode(text="text"), IndexNode(text="link", index_id="x"), ImageNode(text="image")]
    built = VectorStoreIndex(
        nodes, storage_context=storage_context(vault), store_nodes_override=override
    )

    def check(index):
        found = index.as_retriever(similarity_top_k=9).retrieve("text")
        assert {hit.text: type(hit.node) for hit in found} == {"public": TextNode} | {
            one.text: type(one) for one in nodes
        }
        for chosen in (
            [one.id_ for one in nodes[1:]],
            [*index.index_struct.nodes_dict.values()][:1],
        ):
            retriever = VectorIndexRetriever(index, similarity_top_k=9, node_ids=chosen)
            assert {hit.id_ for hit in retriever.retrieve("text")} == set(chosen)

    check(built)
    check(loaded(restart()))


@pytest.mark.parametrize("override", [False, True])
@pytest.mark.parametrize("sealed", [False, True], ids=["default docstore", "storage_context"])
def test_a_retriever_sees_the_public_corpus_and_later_nodes(kb, vault, model, sealed, override):
    kb.public.add(["public"], [model.get_text_embedding("public")])
    context = storage_context(vault)
    if not sealed:
        context = StorageContext.from_defaults(vector_store=context.vector_store)
    nodes = [TextNode(text="text"), IndexNode(text="link", index_id="x")]
    index = VectorStoreIndex(nodes, storage_context=context, store_nodes_override=override)
    retriever = index.as_retriever(similarity_top_k=9)
    index.insert_nodes([IndexNode(text="later", index_id="y")])
    assert {hit.text for hit in retriever.retrieve("text")} == {"public", "text", "link", "later"}


def test_a_multi_modal_index_sees_its_text_nodes(vault):
    index = MultiModalVectorStoreIndex(
        [TextNode(text="text"), IndexNode(text="link", index_id="x")],
        storage_context=storage_context(vault),
        image_embed_model=MockMultiModalEmbedding(embed_dim=3),
    )
    assert {hit.text for hit in index.as_retriever().text_retrieve("text")} == {"text", "link"}


def test_an_index_refuses_a_vault_that_it_would_ignore(vault, store):
    with pytest.raises(InvalidTypeError, match="storage_context"):
        VectorStoreIndex.from_documents(documents(a="one"), vector_store=store)
    with pytest.raises(InvalidTypeError, match="storage_context"):
        VectorStoreIndex([TextNode(text="one")], vector_store=store)
    VectorStoreIndex.from_documents(documents(a="one"), storage_context(vault), vector_store=store)
    assert texts(vault) == ["one"]


def test_from_vector_store_keeps_an_encrypted_context(kb, vault, restart, model):
    def index(vault):
        store = PrivRAGVectorStore(vault, public=False)
        return VectorStoreIndex.from_vector_store(store, storage_context=storage_context(vault))

    kb.public.add(["public"], [model.get_text_embedding("public")])
    index(vault).insert(*documents(a="one"))
    vault = restart()
    assert index(vault).refresh_ref_docs(documents(a="one")) == [False]
    assert [hit.text for hit in index(vault).as_retriever().retrieve("public")] == ["one"]
    assert len(vault.area("llamaindex/index_store/data").keys()) == 1


async def test_a_stale_copy_in_the_docstore_never_stands_in_for_a_hit(vault, store, model):
    old, new = (IndexNode(id_="link", text=text, index_id="x") for text in ("old", "new"))
    index = VectorStoreIndex([old], storage_context=storage_context(vault))
    store.add(model([new]))
    for retriever in (index.as_retriever(), VectorIndexRetriever(index)):
        hits = retriever.retrieve("old") + await retriever.aretrieve("old")
        assert [hit.text for hit in hits] == ["new", "new"]


def test_indexes_over_other_stores_are_left_alone():
    index = VectorStoreIndex([TextNode(text="one")], vector_store=SimpleVectorStore())
    VectorStoreIndex([TextNode(text="two")], storage_context=index.storage_context)
    assert [hit.text for hit in index.as_retriever().retrieve("two")] == ["one"]


def test_unnamed_vector_indexes_over_a_vault_are_one(vault, restart):
    for docs in (documents(a="one"), documents(b="two"), []):
        VectorStoreIndex.from_documents(docs, storage_context(vault), store_nodes_override=True)
    vault = restart()
    index = load_index_from_storage(storage_context(vault), store_nodes_override=True)
    assert set(index.ref_doc_info) == {"a", "b"}
    for id_ in "ab":
        index.delete_ref_doc(id_, delete_from_docstore=True)
    VectorStoreIndex([], storage_context=storage_context(vault)).set_index_id("named")
    found = load_indices_from_storage(storage_context(vault), store_nodes_override=True)
    assert {one.index_id: one.ref_doc_info for one in found} == {index.index_id: {}, "named": {}}


@pytest.mark.parametrize("prefix", ["", "a"])
async def test_delete_from_docstore_leaves_no_copy(vault, model, prefix):
    async def call(name, *args, **kwargs):
        if done := getattr(index, prefix + name)(*args, **kwargs):
            await done

    pipeline(vault, model).run(documents=documents(a="one", kept="two"))
    source = node("n", doc="b").relationships
    links = [IndexNode(id_="of b", text="link", index_id="x", relationships=source)]
    links += [IndexNode(id_="loose", text="link", index_id="x")]
    index = VectorStoreIndex(links, storage_context=storage_context(vault))
    await call("delete_ref_doc", "a", True)
    await call("delete_ref_doc", ref_doc_id="b", delete_from_docstore=True)
    await call("delete_nodes", ["loose"], delete_from_docstore=True)
    await call("delete_ref_doc", "kept")
    assert (vault.count(), list(index.docstore.docs)) == (0, ["kept"])
    assert list(vault.area("llamaindex/docstore/metadata").keys()) == ["kept"]


def test_a_document_that_was_deleted_and_refreshed_can_be_updated(vault):
    index = VectorStoreIndex.from_documents(
        documents(a="one"), storage_context(vault), store_nodes_override=True
    )
    index.delete_ref_doc("a")
    for text in ("two", "three"):
        assert index.refresh_ref_docs(documents(a=text)) == [True]
        assert texts(vault) == [text]
    assert [one.text for one in index.docstore.docs.values()] == ["three"]


def test_a_tree_index_reads_the_nodes_it_has_just_added(vault, restart):
    docs = documents(**{f"d{n}": f"text {n}" for n in range(5)})
    built = TreeIndex.from_documents(docs, storage_context(vault), num_children=2)
    built.set_index_id("tree")
    built.set_index_id("tree")
    tree = loaded(restart())
    assert tree.index_id == "tree"
    assert set(tree.docstore.docs) == set(tree.index_struct.all_nodes.values())


def test_other_kinds_of_index(vault, restart):
    SummaryIndex.from_documents(documents(a="one", b="two"), storage_context(vault))
    assert loaded(restart()).refresh_ref_docs(documents(a="one", b="2")) == [False, True]
    assert [hit.text for hit in loaded(restart()).as_retriever().retrieve("")] == ["one", "2"]


def test_persist_seals_the_stores_in_memory_and_writes_no_file(vault, restart, tmp_path):
    context = storage_context(vault)
    context.graph_store.upsert_triplet("alice", "takes", "warfarin")
    context.property_graph_store = SimplePropertyGraphStore()
    context.property_graph_store.upsert_nodes([EntityNode(name="warfarin")])
    context.add_vector_store(SimpleVectorStore(), "image")
    context.vector_stores["image"].add([node("scan")])
    context.persist(tmp_path / "storage")
    assert not (tmp_path / "storage").exists()
    context = storage_context(restart())
    assert context.graph_store.get("alice") == [["takes", "warfarin"]]
    assert [entity.name for entity in context.property_graph_store.get()] == ["warfarin"]
    assert context.vector_stores["image"].get("scan") == [1, 0, 0]


def test_the_embedding_cache(vault, restart):
    first = Words(embeddings_cache=PrivRAGKVStore(vault)).get_text_embedding_batch(["a", "b"])
    model = Words(embeddings_cache=PrivRAGKVStore(restart()))
    assert model.get_text_embedding_batch(["a", "c", "b"])[::2] == first
    assert model.calls == ["sync"]
