"""One vault or outside corpus as one query sees it: through the query's filter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from privrag import codec, inputs
from privrag.errors import InvalidValueError
from privrag.results import Chunk, Hit
from privrag.search.arrays import Floats, Rows
from privrag.search.columns import Record
from privrag.search.filters import Check, Condition, Join, Predicate
from privrag.search.index import Index, Records

if TYPE_CHECKING:
    from privrag.search.keywords import Keywords
    from privrag.search.postings import Weights


class Source:
    def __init__(
        self, name: str, index: Index, records: Records, filter: Condition | Predicate | None
    ) -> None:
        self.name = name
        self.vectors = index.vectors
        self._index = index
        self._records = records
        self._mask = None
        self._accepts: Callable[[int], object] | None = None
        if isinstance(filter, Check | Join):
            self._mask = index.mask(filter, records)
        elif filter is not None:
            self._accepts = cache(lambda row: filter(records.record(row)[2]))

    def hit(self, row: int, score: float) -> Hit:
        id_, text, metadata = self._records.record(row)
        return Hit(id_, text, metadata, score, self.name)

    def keywords(self) -> "Keywords":
        return self._index.keywords(self._records)

    def nearest(self, query: Floats, k: int, exact: bool) -> list[tuple[int, float]]:
        if len(query) != self.vectors.dimension:
            where = {"private": "the vault", "public": "the public corpus"}.get(
                self.name, self.name
            )
            raise InvalidValueError(
                f"the query vector has {len(query)} dimensions, but {where} holds vectors of "
                f"{self.vectors.dimension}: use one embedding model throughout"
            )
        return self._top(lambda n: self.vectors.nearest(query, n, self._mask, exact), k)

    def matching(self, weights: "Weights", k: int) -> list[tuple[int, float]]:
        return self._top(lambda n: self.keywords().best(weights, n, self._mask), k)

    def _top(
        self, best: Callable[[int], tuple[Rows, NDArray[Any]]], k: int
    ) -> list[tuple[int, float]]:
        """A function is asked about rows in order of rank, until k of them have passed."""
        wanted = k if self._accepts is None else 4 * k
        while True:
            rows, scores = best(wanted)
            ranked = list(zip(rows.tolist(), scores.tolist(), strict=True))
            if self._accepts is None:
                return ranked
            passed = []
            for row, score in ranked:
                if self._accepts(row):
                    passed.append((row, score))
                    if len(passed) == k:
                        return passed
            if len(ranked) < wanted:
                return passed
            wanted *= 8


class Corpus(ABC):
    """Chunks kept outside the knowledge base, for `include=`. It sees the query vector.

    Its chunks are scored and filtered again like any others, so they merge on equal terms.
    """

    name: str
    """What `Hit.source` says for its hits."""

    @abstractmethod
    def nearest(self, vector: list[float], k: int, filter: Condition | None) -> Sequence[Chunk]:
        """Its best k chunks that pass the filter. Raise if the filter cannot be carried over."""


class _Fetched:
    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._records: list[Record] = [
            (chunk.id, chunk.text, codec.stored_form(chunk.metadata)) for chunk in chunks
        ]

    def record(self, row: int) -> Record:
        return self._records[row]

    def scan(self) -> Iterable[tuple[Rows, list[Record]]]:
        return [(np.arange(len(self._records)), self._records)]


def fetch(
    corpus: Corpus, query: Floats | None, k: int, filter: Condition | Predicate | None
) -> Source | None:
    """Ask an outside corpus for its candidates. A search by keywords has no `query` for it."""
    name = inputs.name(getattr(corpus, "name", None), "a corpus's name")
    if name in ("private", "public"):
        raise InvalidValueError('an outside corpus must not be named "private" or "public"')
    if query is None:
        raise InvalidValueError("keyword and hybrid search cannot include an outside corpus")
    if filter is not None and not isinstance(filter, Check | Join):
        raise InvalidValueError("a function cannot filter an outside corpus: use a dict")
    chunks = corpus.nearest(query.tolist(), k, filter) if k else []
    if not chunks:
        return None
    vectors = inputs.matrix([chunk.vector for chunk in chunks])
    index = Index(vectors.shape[1], len(vectors))
    index.vectors.add(vectors)
    return Source(name, index, _Fetched(chunks), filter)
