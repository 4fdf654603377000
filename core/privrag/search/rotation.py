"""Turn any unit vectors into ones whose components look Gaussian, keeping their order by cosine.

Rounding such components errs by a known amount, whatever the embedding model was.
"""

from itertools import count
from math import isqrt, prod, sqrt
from random import Random

import numpy as np

from privrag.search.arrays import Floats, Mask

_LEAST_DIMENSION = 63
"""Fewer components than this do not look Gaussian, so shorter vectors are padded."""


def _shape(dimension: int) -> tuple[int, int]:
    """A near square with room for one more component, which fills whole bytes of one-bit codes."""
    near = range(isqrt(dimension // 2) + 1, isqrt(dimension) + 2)
    shapes = [(a, next(b for b in count(dimension // a + 1) if a * b % 8 == 0)) for a in near]
    return min(shapes, key=prod)


def _hartley(size: int) -> Floats:
    """An orthogonal matrix whose entries are all small."""
    angles = np.outer(np.arange(size), np.arange(size)) * (2 * np.pi / size)
    matrix: Floats = ((np.cos(angles) + np.sin(angles)) / sqrt(size)).astype(np.float32)
    return matrix


class Rotation:
    """For vectors whose cosine with the unit vector `axis` is at least `floor`.

    Many models give vectors with a large common part, which would use up a short code. So they
    are moved by `floor` along the axis and stretched along it, as far as keeps them in a ball.
    One more component brings each to the ball's surface, and a random rotation follows.
    A query shrinks along the axis instead, which leaves the inner products as they were.
    """

    def __init__(self, axis: Floats, floor: float) -> None:
        self._shape = _shape(max(len(axis), _LEAST_DIMENSION))
        self.width = prod(self._shape)
        self._axis, self._floor = axis, floor
        self._stretch = sqrt((1 + floor) / (1 - floor))
        self._scale = sqrt(self.width / (1 - floor * floor))
        self._left, self._right = map(_hartley, self._shape)
        signs = np.array(Random(0).choices((-1, 1), k=2 * self.width), np.float32)
        self._signs = list(signs.reshape(2, *self._shape))

    def _rotated(self, padded: Floats) -> Floats:
        """One round spreads a sparse vector evenly, and the second makes it Gaussian."""
        squares = padded.reshape(padded.shape[:-1] + self._shape)
        for signs in self._signs:
            squares = self._left @ (squares * signs) @ self._right
        return squares.reshape(padded.shape)

    def of_rows(self, units: Floats) -> tuple[Floats, Mask]:
        """Components of variance 1, and which of the rows lie outside the ball."""
        if self._floor:
            along = np.vecdot(units, self._axis)
            units = units + (self._stretch * (along - self._floor) - along)[:, None] * self._axis
        padded = np.zeros((len(units), self.width), np.float32)
        np.multiply(units, self._scale, out=padded[:, : len(self._axis)])
        lacking = self.width - np.vecdot(padded, padded)
        padded[:, -1] = np.sqrt(np.maximum(lacking, 0))
        return self._rotated(padded), lacking < -self.width / 32

    def of_query(self, query: Floats) -> tuple[Floats, float, float]:
        """A vector, its length, and what to add to its inner product with a row for the cosine."""
        padded, along = np.zeros(self.width, np.float32), 0.0
        if self._floor:
            along = float(query.dot(self._axis))
            query = query + along * (1 / self._stretch - 1) * self._axis
        np.multiply(query, 1 / self._scale, out=padded[: len(query)])
        return self._rotated(padded), sqrt(padded.dot(padded)), along * self._floor
