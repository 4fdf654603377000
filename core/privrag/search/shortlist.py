"""FAISS's 4-bit fast scan, which proposes rows for exact scoring."""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import Any, TypeAlias

import faiss
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Rows: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

_LEVELS = 15
_DEVIATIONS = 4.5


class Shortlist:
    """Codes for unit vectors, row for row. `blocks` yields all of them, in order."""

    def __init__(self, dimension: int, blocks: Callable[[], Iterator[Floats]]) -> None:
        self._low = np.full(dimension, np.inf, np.float32)
        self._high = -self._low
        for block in blocks():
            np.minimum(self._low, block.min(axis=0), out=self._low)
            np.maximum(self._high, block.max(axis=0), out=self._high)
        self._range = self._high - self._low
        self._tolerance = float(self._range.mean()) / _LEVELS / 2
        self._index: Any = faiss.IndexSQFastScan(
            dimension, faiss.ScalarQuantizer.QT_4bit, faiss.METRIC_INNER_PRODUCT
        )
        self._index.train(np.stack([self._low, self._high]))
        for block in blocks():
            self._index.add(block)
        self.strays: Rows = np.empty(0, np.int64)
        """Rows added later that lie outside the trained ranges, so their codes prove nothing."""

    def put(self, rows: Rows, units: Floats) -> None:
        """Overwrite known rows in place, then append the rest, which follow on in order."""
        known = int(np.count_nonzero(rows < self._index.ntotal))
        if known:
            packer, codes = self._index.get_CodePacker(), self._index.codes
            blocks = faiss.rev_swig_ptr(codes.get(), codes.size()).reshape(-1, packer.block_size)
            new_codes = self._index.sq.compute_codes(units[:known])
            for row, code in zip(rows[:known].tolist(), new_codes, strict=True):
                packer.pack_1(code, row, blocks)
        if known < len(rows):
            self._index.add(units[known:])
        clipped = units - np.minimum(np.maximum(units, self._low), self._high)
        outside = rows[np.vecdot(clipped, clipped) > self._tolerance**2]
        if len(outside):
            self.strays = np.union1d(self.strays, outside)

    def propose(self, query: Floats, count: int, mask: Mask | None) -> tuple[Rows, Floats]:
        """Up to `count` rows that the mask allows, with estimated scores, best first."""
        parameters = None
        if mask is not None:
            bitmap = np.packbits(mask, bitorder="little")
            selector = faiss.IDSelectorBitmap(bitmap)
            parameters = faiss.SearchParameters()
            parameters.sel = selector
        estimates, rows = self._index.search(query[None], count, params=parameters)
        if rows[0, -1] < 0:
            return rows[rows >= 0], estimates[rows >= 0]
        return rows[0], estimates[0]

    def margin(self, query: Floats, errors: Floats) -> float:
        """How far above its estimate an unseen row may score, given the errors of seen ones.

        Codes round each component to a step of its range. The scan rounds again, to units that
        fit each dimension in 8 bits and their sum in 16, which blinds it to the narrowest ones.
        """
        magnitudes = np.abs(query)
        spans = magnitudes * self._range
        unit = max(spans.item(spans.argmax()) / 255, magnitudes.dot(self._range).item() / 65535)
        variance = (spans.dot(spans).item() / _LEVELS**2 + unit * unit * len(spans)) / 12
        unseen = sum(spans[spans < unit].tolist()) / 2
        seen = errors.tolist()
        expected = sum(seen) / len(seen) + _DEVIATIONS * sqrt(variance) + unseen
        return float(max(expected, errors.item(errors.argmax())))
