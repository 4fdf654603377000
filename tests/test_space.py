"""Pages and memory stay near the size of their data, however the data arrives."""

import ctypes
import multiprocessing
import os
import platform
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from privrag import Key, KnowledgeBase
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


def resident():
    _, pages, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (pages - shared) * os.sysconf("SC_PAGE_SIZE")


def replace_half(url, key, count):
    key = Key.parse(key)
    with KnowledgeBase.open(url, key) as kb:
        ctypes.CDLL(None).malloc_trim(0)  # reusing what the imports freed would hide growth
        before, vault = resident(), kb.unlock("alice", key)
        for numbers in np.random.default_rng(0).permutation(count)[: count // 2].reshape(-1, 1000):
            add(vault, numbers.tolist())
        eventually(lambda: resident() - before < 1.5 * count * (4 * DIMENSION + CHARACTERS))
        return vault.count()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it measures glibc's heap")
def test_the_writer_stays_small_after_half_is_replaced(kb, url, master):
    add(kb.create_vault("alice", master), range(10_000))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        assert fresh.submit(replace_half, url, master.export(), 10_000).result() == 10_000
