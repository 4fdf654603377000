"""A matrix keeps its rows as it grows, whether it can be remapped or has to be copied."""

import numpy as np
import pytest

from privrag.search.matrix import Matrix


@pytest.mark.parametrize("viewed", [False, True])
def test_rows_survive_growth(viewed):
    vectors = np.random.default_rng(0).standard_normal((20_000, 100), np.float32)
    matrix, used, views = Matrix(0, 100), 0, []
    for count in (1, 900, 3000, 7000, 20_000):
        views += [matrix.rows[:used]] if viewed else []
        matrix.grow(count, used)
        matrix.rows[used:count] = vectors[used:count]
        used = count
        assert np.array_equal(matrix.rows[:used], vectors[:used])
    assert all(np.array_equal(view, vectors[: len(view)]) for view in views)
