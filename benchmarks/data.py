"""The chunks and queries that the speed benchmarks share, and recall against an exact search."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rows = Sequence[int] | NDArray[np.int64]

K = 10
BATCH = 1_000
CHARACTERS = 800
HELD_OUT = 1_000
SHELVES, SHELF = 10, 3
FILTER = {"shelf": SHELF}
"""Keeps one chunk in ten."""


class Batch(NamedTuple):
    """In the order of `Vault.add`'s arguments. A chunk's id is its row number."""

    texts: list[str]
    vectors: Floats
    metadatas: list[dict[str, Any]]
    ids: list[str]

    @property
    def nbytes(self) -> int:
        """The raw size: float32 vectors, and UTF-8 texts, ids and compact JSON metadata."""
        metadata = json.dumps(self.metadatas, separators=(",", ":"))
        return self.vectors.nbytes + len("".join([*self.texts, *self.ids, metadata]).encode())


def _unit(vectors: Floats) -> Floats:
    lengths: Floats = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / lengths


def write_synthetic(folder: Path, count: int = 101_000) -> None:
    """Seeded clusters of vectors, and texts of made-up words with Zipf frequencies."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((1_000, 384), np.float32)
    vectors = random.standard_normal((count, 384), np.float32)
    np.save(folder / "vectors.npy", _unit(vectors + centres[random.integers(1_000, size=count)]))
    words = np.array([f"w{number:x}" for number in range(50_000)], object)
    texts = words[random.zipf(1.2, (count, 40)) % len(words)].tolist()
    (folder / "texts.json").write_text(json.dumps([" ".join(text) for text in texts]))


class Data:
    """Any number of chunks from a folder made by `benchmarks.corpus`.

    The last vectors are held out as queries. A row past the end of the rest blends two of them,
    and `width` sets that many vectors side by side. A text is its paragraph and what follows it.
    """

    def __init__(self, folder: Path, width: int = 1) -> None:
        vectors = np.asarray(np.load(folder / "vectors.npy", mmap_mode="r"))
        held_out = min(HELD_OUT, len(vectors) // 2)
        self._folder, self._width, self._base = folder, width, vectors[:-held_out]
        self.queries = _unit(np.hstack([np.roll(vectors[-held_out:], n, 0) for n in range(width)]))
        self.dimension = self.queries.shape[1]

    @cached_property
    def _paragraphs(self) -> list[str]:
        paragraphs: list[str] = json.loads((self._folder / "texts.json").read_text())
        return paragraphs

    @cached_property
    def _prose(self) -> tuple[str, list[int]]:
        paragraphs = self._paragraphs[: len(self._base)]
        starts = accumulate((len(paragraph) + 1 for paragraph in paragraphs), initial=0)
        return " ".join(paragraphs + paragraphs[:CHARACTERS]), list(starts)

    @cached_property
    def questions(self) -> list[str]:
        """The first ten words of each query's paragraph."""
        return [" ".join(text.split()[:10]) for text in self._paragraphs[len(self._base) :]]

    def vectors(self, rows: Rows) -> Floats:
        parts = []
        for part in range(self._width):
            lap, row = np.divmod(np.asarray(rows, np.int64), len(self._base))
            row = (row + part * 104_729) % len(self._base)
            vectors, late = self._base[row], lap > 0
            vectors[late] += 0.8 * self._base[(row + lap * 7_919)[late] % len(self._base)]
            parts.append(vectors)
        return _unit(np.hstack(parts))

    def batch(self, rows: Rows) -> Batch:
        prose, starts = self._prose
        numbers = [int(row) for row in rows]
        offsets = [starts[row % len(self._base)] for row in numbers]
        metadatas = [
            {"source": f"manual-{row // 50}.pdf", "page": row % 50, "shelf": row % SHELVES}
            for row in numbers
        ]
        texts = [prose[offset : offset + CHARACTERS] for offset in offsets]
        return Batch(texts, self.vectors(rows), metadatas, [str(row) for row in numbers])

    def batches(self, rows: Rows) -> Iterator[Batch]:
        return (self.batch(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH))

    def best_scores(self, queries: Floats, rows: Rows) -> Floats:
        """Each query's K highest cosines among the rows, lowest first."""
        best = np.empty((len(queries), 0), np.float32)
        for start in range(0, len(rows), 20_000):
            scores = np.hstack([best, queries @ self.vectors(rows[start : start + 20_000]).T])
            best = np.sort(scores)[:, -K:]
        return best

    def recall(self, answers: Sequence[Sequence[str]], rows: range) -> float:
        """Recall@K of the ids found for the first queries, where only `rows` may be found."""
        queries = self.queries[: len(answers)]
        right = [
            self.right(query, [row for row in map(int, ids) if row in rows], best[0])
            for query, ids, best in zip(
                queries, answers, self.best_scores(queries, rows), strict=True
            )
        ]
        return float(np.mean(right)) / min(K, len(rows))

    def right(self, query: Floats, found: Sequence[int], kth_score: float) -> int:
        """How many hits score at least as the true k-th does. Duplicates tie, and ties count."""
        scores = self.vectors(list(set(found[:K]))) @ query
        return int(np.count_nonzero(scores >= kth_score - 1e-6))


def filtered(size: int) -> range:
    """The rows that pass FILTER."""
    return range(SHELF, size, SHELVES)
