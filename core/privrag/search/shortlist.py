"""FAISS's fast scan over codes of a few bits a dimension, which proposes rows for exact scoring."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from math import sqrt
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from privrag.search.arrays import Floats, Mask, Rows
from privrag.search.rotation import Rotation


class _Rounding(NamedTuple):
    """Even steps for a Gaussian of variance 1, and what they do to an inner product with it.

    It shrinks by `gain`. With that undone, the error for a unit query has the standard deviation
    `across` if the query is orthogonal to the vector, and `along` if it is parallel.
    """

    step: float
    gain: float
    across: float
    along: float


_ROUNDINGS = {
    1: _Rounding(1.596, 0.637, 0.76, 0.27),
    2: _Rounding(1.0, 0.883, 0.38, 0.43),
    4: _Rounding(0.4, 0.998, 0.125, 0.14),
}
_DEVIATIONS = 3.5
"""A Gaussian falls this far below its mean less than once in 4,000."""
_LONGEST_REFINED = 8400
"""Bits in a code. The scan adds up in 16 bits, which would blur a longer one."""
_LOWEST_FLOOR, _HIGHEST_FLOOR = 0.1, 0.9999


class Proposal(NamedTuple):
    """Rows with their estimates, best first. `cutoff` says what those are worth."""

    rows: Rows
    estimates: Floats
    rounding: _Rounding
    offset: float
    length: float
    width: int

    def cutoff(self, cosine: float) -> float:
        """A row with at least this cosine has a lower estimate less than once in 4,000."""
        _, _, across, along = self.rounding
        expected, reach = cosine - self.offset, self.length * sqrt(self.width)
        aligned = 1 if along > across or expected >= reach else max(expected, 0) / reach
        deviation = sqrt(across**2 + (along**2 - across**2) * aligned**2) * self.length
        return expected - _DEVIATIONS * deviation


def _fitted(blocks: Callable[[], Iterator[Floats]], live: Mask) -> Rotation:
    """Around the mean direction, with a floor that one live row in 2,000 is under."""
    total = reduce(np.add, (block.sum(axis=0) for block in blocks())).astype(np.float64)
    axis = (total / max(np.linalg.norm(total), 1e-20)).astype(np.float32)
    along = np.concatenate([np.vecdot(block, axis) for block in blocks()])[live]
    floor = float(np.partition(along, len(along) // 2000)[len(along) // 2000])
    return Rotation(axis, min(floor, _HIGHEST_FLOOR) if floor > _LOWEST_FLOOR else 0)


class Shortlist:
    """Codes for unit vectors, row for row. `blocks` yields all rows in order, free ones as zero."""

    def __init__(self, blocks: Callable[[], Iterator[Floats]], live: Mask, bits: int) -> None:
        self.bits = bits
        self._rotation = _fitted(blocks, live)
        self.code_bytes = self._rotation.width * bits // 8
        self._rounding = step, gain, _, _ = _ROUNDINGS[bits]
        levels = (np.arange(2**bits) - (2**bits - 1) / 2) * step / gain
        nibbles = np.array(list(product(levels, repeat=4 // bits)), np.float32)[:, ::-1]
        codes, outside = zip(*map(self._encoded, blocks()), strict=True)
        # FAISS could find the codes itself, by a search of the centroids that is many times slower.
        metric = faiss.METRIC_INNER_PRODUCT
        plain = faiss.IndexPQ(self._rotation.width, 2 * self.code_bytes, 4, metric)
        faiss.copy_array_to_vector(np.tile(nibbles.ravel(), plain.pq.M), plain.pq.centroids)
        plain.is_trained = True
        plain.add_sa_codes(np.concatenate(codes))
        self._index: Any = faiss.IndexPQFastScan(plain)
        self._packer = self._index.get_CodePacker()
        self.size: int = self._index.ntotal
        """How many rows have codes."""
        self.strays: Rows = np.flatnonzero(np.concatenate(outside) & live)
        """Rows that the rotation was not made for, so their codes prove nothing."""

    @property
    def refinable(self) -> bool:
        return 2 * self.bits in _ROUNDINGS and 16 * self.code_bytes <= _LONGEST_REFINED

    def _encoded(self, units: Floats) -> tuple[NDArray[np.uint8], Mask]:
        rotated, outside = self._rotation.of_rows(units)
        if self.bits == 1:
            return np.packbits(rotated > 0, axis=1, bitorder="little"), outside
        levels = np.clip(rotated / self._rounding.step + 2 ** (self.bits - 1), 0, 2**self.bits - 1)
        parts, each = levels.astype(np.uint8), 8 // self.bits
        shifted = [parts[:, n::each] << n * self.bits for n in range(each)]
        return np.bitwise_or.reduce(shifted), outside

    def put(self, rows: Rows, units: Floats) -> None:
        """Overwrite or append codes. Rows that are passed over get ones that mean nothing."""
        new_codes, outside = self._encoded(units)
        index, packer = self._index, self._packer
        self.size = size = max(self.size, int(rows.max(initial=0)) + 1)
        blocks = -(-size // packer.nvec)
        index.codes.resize(blocks * packer.block_size)
        index.ntotal, index.ntotal2 = size, blocks * packer.nvec
        packed = faiss.rev_swig_ptr(index.codes.get(), index.codes.size()).reshape(blocks, 1, -1)
        for row, code in zip(rows.tolist(), new_codes, strict=True):
            block, place = divmod(row, packer.nvec)
            packer.pack_1(code, place, packed[block])
        if outside.any():
            self.strays = np.union1d(self.strays, rows[outside])

    def propose(self, query: Floats, count: int, mask: Mask | None) -> Proposal:
        """The best `count` rows that the mask allows. A row is -1 where the scan found no more."""
        parameters = None
        if mask is not None:
            bitmap = np.packbits(mask, bitorder="little")
            selector = faiss.IDSelectorBitmap(bitmap)
            parameters = faiss.SearchParameters()
            parameters.sel = selector
        rotated, length, offset = self._rotation.of_query(query)
        estimates, rows = np.empty(count, np.float32), np.empty(count, np.int64)
        point = faiss.swig_ptr
        self._index.search_c(1, point(rotated), count, point(estimates), point(rows), parameters)
        return Proposal(rows, estimates, self._rounding, offset, length, len(rotated))
