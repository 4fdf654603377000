"""Run each pipeline on marked documents, persist everything, and look for the markers.

The control runs the same pipelines on the frameworks' own stores, where the sweep must find them.
"""

import base64
import logging
import tempfile
import warnings
from pathlib import Path

import pytest
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_classic.indexes import SQLRecordManager
from langchain_classic.retrievers import MultiVectorRetriever, ParentDocumentRetriever
from langchain_classic.storage import LocalFileStore
from langchain_core.documents import Document
from langchain_core.indexing import index
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_text_splitters import CharacterTextSplitter
from llama_index.core import Document as LlamaDocument
from llama_index.core import StorageContext, SummaryIndex, VectorStoreIndex
from llama_index.core.ingestion import IngestionCache, IngestionPipeline
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import ImageNode, IndexNode
from llama_index.core.storage.kvstore import SimpleKVStore

import langchain_privrag
import llamaindex_privrag
from privrag import Key, KnowledgeBase
from tests.support.llamaindex import ForLangChain, Words

TEXT, METADATA, ID, FILE = MARKERS = ("zqxtextmark", "zqxmetamark", "zqxidmark", "zqxfilemark")
USER = "zqxusermark"


class Encrypted:
    def __init__(self, vault):
        self.vault = vault

    def vector_store(self, embedding):
        return langchain_privrag.PrivRAGVectorStore(self.vault, embedding)

    def byte_store(self):
        return langchain_privrag.PrivRAGByteStore(self.vault)

    def record_manager(self):
        return langchain_privrag.PrivRAGRecordManager(self.vault)

    def context(self):
        return llamaindex_privrag.storage_context(self.vault)

    def kv_store(self):
        return llamaindex_privrag.PrivRAGKVStore(self.vault)


class Ordinary:
    def __init__(self):
        self.savers = []

    def vector_store(self, embedding):
        store = InMemoryVectorStore(embedding)
        self.savers.append(lambda: store.dump("vectors.json"))
        return store

    def byte_store(self):
        return LocalFileStore("bytes")

    def record_manager(self):
        manager = SQLRecordManager("namespace", db_url="sqlite:///records.db")
        manager.create_schema()
        self.savers.append(manager.engine.dispose)
        return manager

    def context(self):
        return StorageContext.from_defaults()

    def kv_store(self):
        store = SimpleKVStore()
        self.savers.append(lambda: store.persist("./kv.json"))
        return store


def documents(kind, version=1):
    metadata = {"note": METADATA, "source": f"/charts/{FILE}.txt"}
    texts = {f"{ID}{n}": f"{TEXT} of chart {n}.\n\n{TEXT} version {version}." for n in range(3)}
    if kind is Document:
        return [Document(text, id=id_, metadata=metadata) for id_, text in texts.items()]
    return [LlamaDocument(text=text, id_=id_, metadata=metadata) for id_, text in texts.items()]


def parent_documents(stores):
    retriever = ParentDocumentRetriever(
        vectorstore=stores.vector_store(ForLangChain()),
        byte_store=stores.byte_store(),
        child_splitter=CharacterTextSplitter(chunk_size=30, chunk_overlap=0),
    )
    retriever.add_documents(documents(Document), [each.id for each in documents(Document)])
    return retriever.invoke(TEXT)


def multi_vector(stores):
    store = stores.vector_store(ForLangChain())
    retriever = MultiVectorRetriever(vectorstore=store, byte_store=stores.byte_store())
    retriever.docstore.mset([(each.id, each) for each in documents(Document)])
    store.add_texts([f"summary {TEXT}"], [{"doc_id": f"{ID}0"}])
    return retriever.invoke(TEXT)


def cached_embeddings(stores):
    cached = CacheBackedEmbeddings.from_bytes_store(
        ForLangChain(),
        stores.byte_store(),
        query_embedding_cache=True,
        key_encoder=lambda text: "".join(filter(str.isalnum, text)),
    )
    store = stores.vector_store(cached)
    store.add_documents(documents(Document))
    return store.similarity_search(TEXT)


def indexing(stores):
    store, manager = stores.vector_store(ForLangChain()), stores.record_manager()
    for version, cleanup in enumerate([None, "incremental", "scoped_full", "full"]):
        docs = documents(Document, version)
        for each in docs:
            each.metadata["id"] = each.id
        index(docs, manager, store, cleanup=cleanup, source_id_key="source", key_encoder="sha256")
    return store.similarity_search(TEXT)


def vector_index(stores):
    context = stores.context()
    built = VectorStoreIndex.from_documents(documents(LlamaDocument), context, embed_model=Words())
    built.insert_nodes(
        [IndexNode(text=TEXT, index_id=ID), ImageNode(text=TEXT, image_path=f"{FILE}.png")]
    )
    built.refresh_ref_docs(documents(LlamaDocument, 2))
    built.update_ref_doc(documents(LlamaDocument, 3)[0])
    built.delete_ref_doc(f"{ID}1", delete_from_docstore=True)
    context.graph_store.upsert_triplet(ID, "mentions", TEXT)
    context.persist()
    return built.as_chat_engine("context", MockLLM()).chat(TEXT)


def summary_index(stores):
    built = SummaryIndex.from_documents(documents(LlamaDocument), stores.context())
    built.storage_context.persist()
    return built.as_query_engine(MockLLM()).query(TEXT)


def ingestion(stores):
    context, model = stores.context(), Words(embeddings_cache=stores.kv_store())
    pipeline = IngestionPipeline(
        transformations=[SentenceSplitter(), model],
        vector_store=context.vector_store,
        docstore=context.docstore,
        cache=IngestionCache(cache=stores.kv_store()),
    )
    pipeline.run(documents=documents(LlamaDocument))
    nodes = pipeline.run(documents=documents(LlamaDocument, 2))
    pipeline.persist()
    context.persist()
    return nodes


PIPELINES = [
    parent_documents,
    multi_vector,
    cached_embeddings,
    indexing,
    vector_index,
    summary_index,
    ingestion,
]


def spellings(marker):
    """As it is, in UTF-16, in hex, and in Base64 at each offset."""
    data = marker.encode()
    shifted = [base64.b64encode(b"." * offset + data)[4:-4] for offset in range(3)]
    return [data, marker.encode("utf-16-le"), data.hex().encode(), *shifted]


@pytest.fixture
def sweep(tmp_path, monkeypatch, caplog, capfd):
    """Makes one folder the place for all files, and returns the search over it and all output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for variable in ("PRIVRAG_STATE_DIR", "HOME", "TMPDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    for logger in ("privrag", "langchain_privrag", "llamaindex_privrag"):
        caplog.set_level(logging.DEBUG, logger)

    def found():
        places = [str(path).encode(errors="ignore") for path in Path().rglob("*")]
        places += [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
        output = [caplog.text, *capfd.readouterr(), *(str(each.message) for each in warned)]
        data = b"".join([*places, *(text.encode() for text in output)])
        return {marker for marker in (*MARKERS, USER) if any(s in data for s in spellings(marker))}

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        yield found


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_no_marker_is_left(pipeline, scheme, sweep):
    with KnowledgeBase.create("kb.db", Key.generate()) as kb:
        vault = kb.create_vault(USER, Key.generate(), scheme)
        assert TEXT in str(pipeline(Encrypted(vault)))
        assert vault.areas()
        assert sweep() == set()  # with the write-ahead log still there
    assert sweep() == set()


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_control_finds_the_markers_in_ordinary_stores(pipeline, sweep):
    stores = Ordinary()
    pipeline(stores)
    for save in stores.savers:
        save()
    assert sweep() == set(MARKERS)


def test_the_control_finds_markers_in_the_output(sweep):
    logging.getLogger("privrag.engine").debug(TEXT)
    warnings.warn(METADATA, stacklevel=1)
    print(ID)
    Path(FILE).write_bytes(base64.b64encode(f"a {USER} b".encode()))
    assert sweep() == {*MARKERS, USER}
