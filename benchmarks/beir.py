"""Retrieval quality: privrag beside a plaintext exact search, on a collection in BEIR's layout.

    python -m benchmarks.beir FOLDER

FOLDER holds corpus.jsonl, queries.jsonl, and qrels.tsv or qrels/test.tsv. Every second document
goes into a user's vault, and the rest into the public corpus.
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from langchain_core.embeddings import Embeddings
from llama_index.core import QueryBundle, VectorStoreIndex
from llama_index.core.embeddings import MockEmbedding
from llama_index.core.schema import TextNode
from numpy.typing import NDArray

import langchain_privrag
import llamaindex_privrag
from privrag import Key, KnowledgeBase, Vault, local

K = 10
_BATCH = 512

Floats = NDArray[np.float32]
Search = Callable[[str, Floats], list[str]]
"""From a query and its vector to the ids of the best K documents."""


class Texts(NamedTuple):
    ids: list[str]
    texts: list[str]
    vectors: Floats

    def half(self, start: int) -> "Texts":
        return Texts(self.ids[start::2], self.texts[start::2], self.vectors[start::2])


def _lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return [line for line in file if line.strip()]


def read_texts(path: Path) -> dict[str, str]:
    rows = map(json.loads, _lines(path))
    return {str(row["_id"]): f"{row.get('title') or ''} {row['text']}".strip() for row in rows}


def read_gains(folder: Path) -> dict[str, dict[str, int]]:
    """For each query that has any, its relevant documents and how relevant each is."""
    path = folder / "qrels.tsv"
    gains: dict[str, dict[str, int]] = {}
    for number, line in enumerate(_lines(path if path.exists() else folder / "qrels/test.tsv")):
        query, document, gain = line.strip().split("\t")
        header = number == 0 and not gain.lstrip("-").isdigit()
        if not header and int(gain) > 0:
            gains.setdefault(query, {})[document] = int(gain)
    return gains


def embedded(texts: dict[str, str], cache: Path) -> Texts:
    values = list(texts.values())
    name = hashlib.sha256(json.dumps([local.MODEL, local.MAX_TOKENS, values]).encode()).hexdigest()
    path = cache / f"{name}.npy"
    if not path.exists():
        embedder, parts = local.LocalEmbedder(), []
        for start in range(0, len(values), _BATCH):
            print(f"embedding: {start:,} of {len(values):,}", file=sys.stderr)
            parts.append(embedder.embed(values[start : start + _BATCH]))
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, np.concatenate(parts))
        partial.replace(path)
    return Texts(list(texts), values, np.load(path))


def ndcg(ranking: list[str], gains: dict[str, int]) -> float:
    """With linear gain, as BEIR reports it."""

    def discounted(values: list[int]) -> float:
        return float(values[:K] @ (1 / np.log2(np.arange(len(values[:K])) + 2)))

    ideal = sorted(gains.values(), reverse=True)
    return discounted([gains.get(document, 0) for document in ranking]) / discounted(ideal)


def plaintext(documents: Texts) -> Search:
    units = documents.vectors / np.linalg.norm(documents.vectors, axis=1, keepdims=True)
    return lambda _, vector: [documents.ids[row] for row in np.argsort(-(units @ vector))[:K]]


class _Embedded(Embeddings):
    def __init__(self, *known: Texts) -> None:
        self._vectors = {t: v for _, ts, vs in known for t, v in zip(ts, vs, strict=True)}

    def embed_query(self, text: str) -> list[float]:
        return list(map(float, self._vectors[text]))

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self.embed_query, texts))


def langchain(vault: Vault, public: Vault, documents: Texts, queries: Texts) -> list[Search]:
    embedding = _Embedded(documents, queries)
    for start, target in enumerate([public, vault]):
        half = documents.half(start)
        store = langchain_privrag.PrivRAGVectorStore(target, embedding)
        store.add_texts(half.texts, ids=half.ids)

    def search(kind: str) -> Search:
        retriever = store.as_retriever(search_type=kind, search_kwargs={"k": K})
        return lambda text, _: [str(document.id) for document in retriever.invoke(text)]

    return [search("similarity"), search("keyword"), search("hybrid")]


def llamaindex(vault: Vault, public: Vault, documents: Texts, queries: Texts) -> list[Search]:
    for start, target in enumerate([public, vault]):
        rows = zip(*documents.half(start), strict=True)
        store = llamaindex_privrag.PrivRAGVectorStore(target)
        store.add([TextNode(id_=i, text=text, embedding=v.tolist()) for i, text, v in rows])
    # Nodes and queries come with their vectors, so the model is never called.
    index = VectorStoreIndex.from_vector_store(store, MockEmbedding(embed_dim=local.DIMENSION))

    def search(mode: str) -> Search:
        retrieve = index.as_retriever(similarity_top_k=K, vector_store_query_mode=mode).retrieve
        return lambda text, vector: [
            hit.node_id for hit in retrieve(QueryBundle(text, embedding=vector.tolist()))
        ]

    return [search("default"), search("sparse"), search("hybrid")]


def contenders(documents: Texts, queries: Texts) -> Iterator[tuple[str, list[Search]]]:
    yield "Plaintext exact search (NumPy)", [plaintext(documents)]
    for name, framework in [("LangChain", langchain), ("LlamaIndex", llamaindex)]:
        for scheme in ("records", "chain"):
            with (
                tempfile.TemporaryDirectory() as folder,
                KnowledgeBase.create(Path(folder, "kb.db"), Key.generate(), state_dir=folder) as kb,
            ):
                vault = kb.create_vault("user", Key.generate(), scheme)
                yield (
                    f"privrag, {name}, `{scheme}`",
                    framework(vault, kb.public, documents, queries),
                )


def table(documents: Texts, queries: Texts, gains: dict[str, dict[str, int]]) -> Iterator[str]:
    yield f"| nDCG@{K} | Vector | Keyword | Hybrid |"
    yield "|---|---|---|---|"
    for name, searches in contenders(documents, queries):
        cells = ["", "", ""]
        for column, search in enumerate(searches):
            rows = zip(*queries, strict=True)
            cells[column] = f"{np.mean([ndcg(search(t, v), gains[i]) for i, t, v in rows]):.4f}"
        yield f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    cache = platformdirs.user_cache_path("privrag") / "beir"
    parser.add_argument("--cache", type=Path, default=cache, help="where embeddings are kept")
    options = parser.parse_args()
    try:
        gains = read_gains(options.folder)
        corpus = read_texts(options.folder / "corpus.jsonl")
        asked = read_texts(options.folder / "queries.jsonl")
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"{options.folder} is not in BEIR's layout: {type(error).__name__}: {error}")
    judged = {id_: text for id_, text in asked.items() if id_ in gains}
    if not corpus or not judged:
        parser.error(f"{options.folder} has no documents, or no query with a relevant one")
    documents, queries = embedded(corpus, options.cache), embedded(judged, options.cache)
    print(f"{options.folder.resolve().name}: {len(corpus):,} documents, {len(judged):,} queries\n")
    for line in table(documents, queries, gains):
        print(line, flush=True)


if __name__ == "__main__":
    main()
