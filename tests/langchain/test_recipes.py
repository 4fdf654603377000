"""The store's tutorial, and the page's recipes for moving in and out, as they are printed."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import chromadb
import numpy as np
import pytest
from langchain_chroma import Chroma

from langchain_privrag import LocalEmbeddings, PrivRAGVectorStore, vectorstore
from tests.support.langchain import Words

PAGE = Path(__file__).parents[2] / "docs" / "langchain.md"


def test_the_tutorial():
    failed, attempted = doctest.testmod(vectorstore)
    assert attempted > 10
    assert not failed


async def test_local_embeddings():
    embedding = LocalEmbeddings()
    cat, tax = await embedding.aembed_documents(["a cat sleeps", "income tax"])
    kitten = embedding.embed_query("a napping kitten")
    assert (type(kitten), type(kitten[0]), len(kitten)) == (list, float, 384)
    assert np.dot(kitten, cat) > np.dot(kitten, tax) + 0.3
    assert embedding.embed_documents([]) == []


@pytest.mark.parametrize(
    ("absent", "extra", "imports"), [("langchain_core", "langchain", 0), ("fastembed", "local", 1)]
)
def test_a_missing_extra_is_named(absent, extra, imports):
    code = f"import sys; sys.modules[{absent!r}] = None; import langchain_privrag as adapter"
    code += "; print('imported'); adapter.LocalEmbeddings()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"privrag[{extra}]" in result.stderr
    assert result.stdout.count("imported") == imports


def test_moving_in_and_out_embeds_nothing(vault):
    from langchain_community.vectorstores import FAISS

    section = PAGE.read_text().partition("## Moving in and out")[2]
    code = "\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL))
    code = re.sub(r"faiss_store = .*", "", code)
    rows = {f"id{n}": (f"{n} 1", {"n": n} if n % 7 else {}) for n in range(2200)}
    ids, (texts, metadatas) = list(rows), map(list, zip(*rows.values(), strict=True))
    embedding = Words()
    faiss_store = FAISS.from_texts(texts[:1100], embedding, metadatas[:1100], ids[:1100])
    faiss_store.delete(["id3"])
    del rows["id3"]
    settings = chromadb.Settings(anonymized_telemetry=False)
    chroma = Chroma("moving", embedding, client_settings=settings)
    chroma.add_texts(texts[1100:], metadatas[1100:], ids[1100:])
    embedding.texts.clear()

    store = PrivRAGVectorStore(vault, embedding)
    names = {"faiss_store": faiss_store, "chroma": chroma, "store": store}
    names |= {"vault": vault, "embedding": embedding}
    exec(code, names)

    assert embedding.texts == []
    assert {chunk.id: (chunk.text, chunk.metadata) for chunk in vault.chunks()} == rows
    assert all(chunk.vector.tolist() == Words().vector(chunk.text) for chunk in vault.chunks())
    assert names["exported"].index.ntotal == len(rows)
    assert names["exported"].similarity_search("1500 1", k=1) == store.get_by_ids(["id1500"])
