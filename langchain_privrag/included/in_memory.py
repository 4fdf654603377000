"""LangChain's FAISS and in-memory stores. They are in this process, so any filter is cheap."""

from math import inf
from typing import Any

import numpy as np

from privrag import Chunk, InvalidValueError
from privrag.outside import OutsideStore

_FAISS_INNER_PRODUCT, _FAISS_L2 = 0, 1


class FaissCorpus(OutsideStore[None]):
    name = "faiss"
    most_candidates = inf

    def __init__(self, store: Any) -> None:
        if store.index.metric_type not in (_FAISS_INNER_PRODUCT, _FAISS_L2):
            raise InvalidValueError("an included FAISS store must rank by L2 or inner product")
        self._store = store

    def candidates(self, vector: list[float], n: int, clause: None) -> list[Chunk]:
        store = self._store
        if not (n := min(n, store.index.ntotal)):
            return []
        _, [rows], [vectors] = store.index.search_and_reconstruct(np.array([vector], "f"), n)
        chunks = []
        for row, stored in zip(rows[rows >= 0].tolist(), vectors, strict=False):
            id_ = store.index_to_docstore_id[row]
            document = store.docstore.search(id_)
            chunks.append(Chunk(str(id_), document.page_content, document.metadata, stored))
        return chunks

    def ranks_by_cosine(self) -> bool:
        return False

    def dimension(self) -> int:
        return int(self._store.index.d)


class InMemoryCorpus(OutsideStore[None]):
    name = "memory"
    most_candidates = inf

    def __init__(self, store: Any) -> None:
        self._store = store

    def candidates(self, vector: list[float], n: int, clause: None) -> list[Chunk]:
        found = self._store._similarity_search_with_score_by_vector(vector, n)
        return [Chunk(d.id, d.page_content, d.metadata, np.array(v, "f")) for d, _, v in found]

    def ranks_by_cosine(self) -> bool:
        return True

    def dimension(self) -> int | None:
        return next((len(row["vector"]) for row in self._store.store.values()), None)
