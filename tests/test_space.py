"""Pages stay near the size of their data, and few, however the data arrives."""

import os
import sqlite3
from contextlib import closing

import numpy as np

from privrag.engine.layout import PAGE_BYTES
from tests.support.workers import eventually

DIMENSION, CHARACTERS = 384, 800


def add(vault, numbers):
    vectors = np.random.default_rng(numbers[0]).standard_normal((len(numbers), DIMENSION))
    vault.add(["x" * CHARACTERS] * len(numbers), vectors, ids=map(str, numbers))


def check_space(vault, url):
    with closing(sqlite3.connect(url)) as database:
        rows = database.execute(
            "SELECT length(link) + length(vectors) + length(texts) FROM privrag_pages"
        )
        sizes = [size for (size,) in rows]
    raw = vault.count() * (4 * DIMENSION + CHARACTERS)
    assert raw < sum(sizes) < 1.25 * raw
    assert sum(size > 1024 for size in sizes) <= 2 * raw / PAGE_BYTES + 9
    vault.verify()


def test_single_adds_replacements_and_deletes(vault, url):
    for number in range(600):
        add(vault, [number])
    check_space(vault, url)
    shuffled = np.random.default_rng(0).permutation(600).tolist()
    for start in range(0, 300, 10):
        add(vault, shuffled[start : start + 10])
    check_space(vault, url)
    for number in shuffled[150:]:
        vault.delete([str(number)])
    check_space(vault, url)


def test_a_large_write_moves_from_the_log_to_the_file_unprompted(vault, url):
    add(vault, range(1000))
    eventually(lambda: os.path.getsize(url) > 1000 * (4 * DIMENSION + CHARACTERS))
    check_space(vault, url)
