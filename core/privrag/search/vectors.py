"""The vectors of one vault, and the search for the nearest by cosine."""

import threading
from collections.abc import Iterator

import faiss
import numpy as np

from privrag.errors import IntegrityError
from privrag.search.arrays import Floats, Mask, Rows
from privrag.search.matrix import Matrix
from privrag.search.shortlist import Shortlist

_BLOCK_FLOATS = 1 << 15
_SHORTLIST_FLOATS = 1 << 19
"""Below this many numbers, a full scan is as quick as a shortlist."""
_SCANS_BEFORE_SHORTLIST = 12
_CODED_AT_ONCE = 32
"""Coding one row costs nearly as much as coding these. Until then, searches score them exactly."""


class _OneThread:
    """OpenMP's workers do not survive a fork, and one query gains nothing from them."""

    def __enter__(self) -> None:
        self._before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        faiss.omp_set_num_threads(self._before)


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
        self._matrix = Matrix(capacity, dimension)
        self._scales = np.empty(len(self._matrix.rows), np.float32)
        self._live = np.empty(len(self._matrix.rows), np.bool_)
        self._free: list[int] = []
        self._shortlist: Shortlist | None = None
        self._building = threading.Lock()
        self._rows_wasted = 0
        """Rows scored exactly that a shortlist, or a finer one, would have ruled out."""
        self._breadth = 1.0
        """Scales the first shortlist, so that about one search in ten needs a wider one."""

    @property
    def count(self) -> int:
        return self.size - len(self._free)

    @property
    def nbytes(self) -> int:
        shortlist = self._shortlist
        return self.size * (4 * self.dimension + (shortlist.code_bytes if shortlist else 0))

    def live(self) -> Mask:
        return self._live[: self.size].copy()

    def take(self, rows: Rows) -> Floats:
        return self._matrix.rows.take(rows, axis=0)

    def units(self, rows: Rows | slice) -> Floats:
        return self._matrix.rows[rows] * self._scales[rows, None]

    def reserve(self, rows: int) -> None:
        if rows > len(self._scales):
            self._matrix.grow(rows, self.size)
            self._scales = np.resize(self._scales, len(self._matrix.rows))
            self._live = np.resize(self._live, len(self._matrix.rows))

    def room(self) -> memoryview:
        """The bytes after the last row. `add` finds vectors that were written there in place."""
        return self._matrix.rows[self.size :].reshape(-1).view(np.uint8).data

    def add(self, vectors: Floats) -> Rows:
        squares = np.vecdot(vectors, vectors)
        if not squares.max(initial=0) < np.inf:  # any writer of a group can seal what it likes
            raise IntegrityError("a stored vector holds NaN or infinity")
        reused = min(len(vectors), len(self._free))
        start, end = self.size, self.size + len(vectors) - reused
        self.reserve(end)
        rows = np.arange(start - reused, end)
        where: Rows | slice = slice(start, end)
        if reused:
            rows[:reused] = self._free[-reused:]
            del self._free[-reused:]
            where = rows
        self._matrix.rows[where] = vectors
        self._scales[where] = 1 / np.maximum(np.sqrt(squares), 1e-20)
        self._live[where] = True
        self.size = end
        if (shortlist := self._shortlist) and (reused or end - shortlist.size >= _CODED_AT_ONCE):
            self._code(shortlist, rows[:reused])
        return rows

    def _code(self, shortlist: Shortlist, rewritten: Rows) -> None:
        late = shortlist.size + np.flatnonzero(self._live[shortlist.size : self.size])
        rows = np.concatenate([rewritten[rewritten < shortlist.size], late])
        shortlist.put(rows, self.units(rows))
        if len(shortlist.strays) > 64 + self.size // 64:
            with _OneThread():
                self._build(shortlist.bits)

    def remove(self, rows: Rows) -> None:
        self._matrix.rows[rows] = 0
        self._live[rows] = False
        self._free.extend(rows.tolist())

    def prepare_like(self, old: "Vectors") -> None:
        """Build the shortlist now if the vectors that these replace had one."""
        if old._shortlist and self.size * self.dimension > _SHORTLIST_FLOATS:
            with _OneThread():
                self._build(old._shortlist.bits)

    def _build(self, bits: int) -> None:
        self._shortlist = Shortlist(self._blocks, self._live[: self.size], bits)
        self._rows_wasted, self._breadth = 0, 1.0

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
        arrays = map(faiss.swig_ptr, (scores, query, self._matrix.rows, rows))
        faiss.fvec_inner_products_by_idx(*arrays, self.dimension, 1, len(rows))
        scores *= self._scales.take(rows)
        return scores

    def nearest(self, query: Floats, k: int, mask: Mask | None, exact: bool) -> tuple[Rows, Floats]:
        """The best k rows and their exact scores. A mask must allow live rows only."""
        allowed = self.count if mask is None else int(np.count_nonzero(mask))
        if mask is None and self._free:
            mask = self._live[: self.size]
        count = 16 * k + 64 + allowed // 400
        with _OneThread():
            if not exact and allowed > max(self._scan_cost(), 3 * count):
                found = self._through_shortlist(query, k, count, mask, allowed)
                if found is not None:
                    return found
            rows = np.arange(self.size) if mask is None else np.flatnonzero(mask)
            return _best(rows, self._scores(query, rows), k)

    def _scan_cost(self) -> int:
        """How many rows can be scored exactly in the time that a scan of the codes takes."""
        bits = self._shortlist.bits if self._shortlist else 1
        return max(self.size * bits // 32, _SHORTLIST_FLOATS // self.dimension)

    def _note_waste(self, used: Shortlist | None, rows: int) -> None:
        """Build a shortlist, or one twice as fine, once the lack has cost what building does."""
        self._rows_wasted = max(0, self._rows_wasted + rows)
        due = self._rows_wasted > _SCANS_BEFORE_SHORTLIST * self.size
        if due and (not used or used.refinable) and self._building.acquire(blocking=False):
            try:
                if self._shortlist is used:
                    self._build(2 * used.bits if used else 1)
            finally:
                self._building.release()

    def _through_shortlist(
        self, query: Floats, k: int, count: int, mask: Mask | None, allowed: int
    ) -> tuple[Rows, Floats] | None:
        """Widen the shortlist until no row outside it can be expected to beat the k-th hit."""
        shortlist, scan = self._shortlist, self._scan_cost()
        if shortlist is None:
            self._note_waste(None, allowed)
            return None
        waste = -2 * (scan + count)  # what a finer shortlist would cost
        count = min(int(count * self._breadth), allowed // 3)
        found, scans = None, 0
        while found is None and count <= allowed // 3:
            found, scored = self._among(shortlist, query, k, count, mask)
            waste += scan + count + scored
            count, scans = 4 * count, scans + 1
        sufficed = found is not None and scans == 1
        self._breadth = min(max(self._breadth * (0.99 if sufficed else 1.1), 0.5), 8)
        self._note_waste(shortlist, waste if found else waste + allowed)
        return found

    def _among(
        self, shortlist: Shortlist, query: Floats, k: int, count: int, mask: Mask | None
    ) -> tuple[tuple[Rows, Floats] | None, int]:
        """The best k, if `count` proposals are enough, and how many rows were scored."""
        proposal = shortlist.propose(query, count, mask)
        proposed, estimates = proposal.rows, proposal.estimates
        if proposed[-1] < 0:
            return None, 0
        rows = proposed[: 4 * k]
        if shortlist.size < self.size:
            late = np.arange(shortlist.size, self.size)
            rows = np.concatenate([rows, late if mask is None else late[mask[shortlist.size :]]])
        scores = self._scores(query, rows)
        rivals = int(np.count_nonzero(estimates >= proposal.cutoff(sorted(scores.tolist())[-k])))
        if rivals > 4 * k:
            rows = np.concatenate([rows, more := proposed[4 * k : rivals]])
            scores = np.concatenate([scores, self._scores(query, more)])
        if len(strays := shortlist.strays):
            others = set((strays if mask is None else strays[mask[strays]]).tolist())
            more = np.array(list(others.difference(rows.tolist())), np.int64)
            rows = np.concatenate([rows, more])
            scores = np.concatenate([scores, self._scores(query, more)])
        best = _best(rows, scores, k)
        enough = estimates.item(-1) < proposal.cutoff(best[1].item(-1))
        return best if enough else None, len(rows)
