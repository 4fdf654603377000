"""The vectors of one vault, and the search for the nearest by cosine."""

import mmap
import threading
from collections.abc import Iterator
from contextlib import suppress

import faiss
import numpy as np

from privrag.search.shortlist import Floats, Mask, Rows, Shortlist

_BLOCK_FLOATS = 1 << 15
_MAPPED_FLOATS = 1 << 18
_SHORTLIST_FLOATS = 1 << 19
"""Below this many numbers, a full scan is as quick as a shortlist."""
_SCANS_BEFORE_SHORTLIST = 8


class _OneThread:
    """OpenMP's workers do not survive a fork, and one query gains nothing from them."""

    def __enter__(self) -> None:
        self._before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        faiss.omp_set_num_threads(self._before)


def _room_for(rows: int, dimension: int) -> Floats:
    """A matrix with spare rows. A large one is mapped, so they cost no memory until used."""
    if rows * dimension < _MAPPED_FLOATS:
        return np.empty((rows + rows // 16, dimension), np.float32)
    memory = mmap.mmap(-1, 2 * rows * dimension * 4, mmap.MAP_PRIVATE)
    if rows * dimension > 4 * _MAPPED_FLOATS:
        with suppress(AttributeError, OSError):  # only some kernels have huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.float32).reshape(-1, dimension)


def _best(rows: Rows, scores: Floats, k: int) -> tuple[Rows, Floats]:
    if len(rows) > max(k, 256):
        top = np.sort(scores.argpartition(-k)[-k:])
        rows, scores = rows[top], scores[top]
    order = (-scores).argsort(kind="stable")[:k]
    return rows[order], scores[order]


class Vectors:
    """Each vector keeps its row until it is removed; freed rows are used again.

    Any number of threads may read at once, but `add` and `remove` need the object to themselves.
    """

    def __init__(self, dimension: int, capacity: int) -> None:
        self.dimension = dimension
        self.size = 0
        """The number of rows, free ones included."""
        self._matrix = _room_for(capacity, dimension)
        self._scales = np.empty(len(self._matrix), np.float32)
        self._live = np.empty(len(self._matrix), np.bool_)
        self._free: list[int] = []
        self._shortlist: Shortlist | None = None
        self._building = threading.Lock()
        self._rows_scanned = 0

    @property
    def count(self) -> int:
        return self.size - len(self._free)

    @property
    def nbytes(self) -> int:
        return self.size * self.dimension * (9 if self._shortlist else 8) // 2

    def live(self) -> Mask:
        return self._live[: self.size].copy()

    def take(self, rows: Rows) -> Floats:
        return self._matrix.take(rows, axis=0)

    def units(self, rows: Rows | slice) -> Floats:
        return self._matrix[rows] * self._scales[rows, None]

    def reserve(self, rows: int) -> None:
        if rows > len(self._matrix):
            matrix = _room_for(rows, self.dimension)
            matrix[: self.size] = self._matrix[: self.size]
            self._matrix = matrix
            self._scales = np.resize(self._scales, len(matrix))
            self._live = np.resize(self._live, len(matrix))

    def add(self, vectors: Floats) -> Rows:
        reused = min(len(vectors), len(self._free))
        start, end = self.size, self.size + len(vectors) - reused
        self.reserve(end)
        rows = np.arange(start - reused, end)
        where: Rows | slice = slice(start, end)
        if reused:
            rows[:reused] = self._free[-reused:]
            del self._free[-reused:]
            where = rows
        self._matrix[where] = vectors
        self._scales[where] = 1 / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-20)
        self._live[where] = True
        self.size = end
        if self._shortlist:
            with _OneThread():
                self._shortlist.put(rows, self.units(where))
                if len(self._shortlist.strays) > 64 + self.size // 64:
                    self._shortlist = Shortlist(self.dimension, self._blocks)
        return rows

    def remove(self, rows: Rows) -> None:
        self._matrix[rows] = 0
        self._live[rows] = False
        self._free.extend(rows.tolist())

    def prepare_like(self, old: "Vectors") -> None:
        """Build the shortlist now if the vectors that these replace had one."""
        if old._shortlist and self.size * self.dimension > _SHORTLIST_FLOATS:
            with _OneThread():
                self._shortlist = Shortlist(self.dimension, self._blocks)

    def _blocks(self) -> Iterator[Floats]:
        step = max(32, _BLOCK_FLOATS // self.dimension // 32 * 32)
        for start in range(0, self.size, step):
            yield self.units(slice(start, min(start + step, self.size)))

    def scores(self, query: Floats, rows: Rows) -> Floats:
        """The exact cosine between a unit query and each of the rows."""
        with _OneThread():
            return self._scores(query, rows)

    def _scores(self, query: Floats, rows: Rows) -> Floats:
        scores = np.empty(len(rows), np.float32)
        arrays = map(faiss.swig_ptr, (scores, query, self._matrix, rows))
        faiss.fvec_inner_products_by_idx(*arrays, self.dimension, 1, len(rows))
        scores *= self._scales.take(rows)
        return scores

    def nearest(self, query: Floats, k: int, mask: Mask | None, exact: bool) -> tuple[Rows, Floats]:
        """The best k rows and their exact scores. A mask must allow live rows only."""
        if mask is None and self._free:
            mask = self._live[: self.size]
        allowed = self.size if mask is None else int(np.count_nonzero(mask))
        with _OneThread():
            if not exact and allowed > max(self.size // 16, _SHORTLIST_FLOATS // self.dimension):
                found = self._through_shortlist(query, k, mask, allowed)
                if found is not None:
                    return found
            rows = np.arange(self.size) if mask is None else np.flatnonzero(mask)
            return _best(rows, self._scores(query, rows), k)

    def _shortlist_if_it_pays(self, allowed: int) -> Shortlist | None:
        """Build the shortlist once full scans have cost a fair part of what building does."""
        if self._shortlist is None:
            self._rows_scanned += allowed
            due = self._rows_scanned > _SCANS_BEFORE_SHORTLIST * self.size
            if due and self._building.acquire(blocking=False):
                try:
                    self._shortlist = self._shortlist or Shortlist(self.dimension, self._blocks)
                finally:
                    self._building.release()
        return self._shortlist

    def _through_shortlist(
        self, query: Floats, k: int, mask: Mask | None, allowed: int
    ) -> tuple[Rows, Floats] | None:
        """Widen the shortlist until no row outside it can be expected to beat the k-th hit."""
        shortlist = self._shortlist_if_it_pays(allowed)
        count = 6 * k + 32 + allowed // 1024
        while shortlist and count < allowed // 4:
            rows, estimates = shortlist.propose(query, count, mask)
            if len(rows) < count:
                break
            scores = self._scores(query, rows)
            ceiling = estimates[-1] + shortlist.margin(query, scores - estimates)
            if len(strays := shortlist.strays):
                others = set((strays if mask is None else strays[mask[strays]]).tolist())
                more = np.array(list(others.difference(rows.tolist())), np.int64)
                rows = np.concatenate([rows, more])
                scores = np.concatenate([scores, self._scores(query, more)])
            rows, scores = _best(rows, scores, k)
            if scores[-1] > ceiling:
                return rows, scores
            count *= 6
        return None
