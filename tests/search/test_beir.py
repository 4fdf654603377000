"""The quality benchmark reads BEIR's layout and scores as BEIR does."""

from math import log2

import numpy as np
import pytest

from benchmarks import beir


def test_ndcg_has_linear_gain_and_stops_at_ten():
    gains = {"a": 3, "b": 1}
    assert beir.ndcg(["b", "x", "a"], gains) == pytest.approx((1 + 3 / 2) / (3 + 1 / log2(3)))
    assert beir.ndcg(["x"] * 10 + ["a"], gains) == beir.ndcg([], gains) == 0


@pytest.mark.parametrize("name", ["qrels.tsv", "qrels/test.tsv"])
@pytest.mark.parametrize("header", ["", "\ufeffquery-id\tcorpus-id\tscore\r\n"])
def test_judgements_are_read(tmp_path, name, header):
    (tmp_path / "qrels").mkdir()
    (tmp_path / name).write_text(f"{header}q\ta\t2\r\nq\tb\t0\nr\ta\t-1\n\n", "utf-8")
    assert beir.read_gains(tmp_path) == {"q": {"a": 2}}


def test_both_frameworks_and_schemes_score_as_plaintext_does():
    normal = np.random.default_rng(0).standard_normal
    ids = [str(n) for n in range(40)]
    documents = beir.Texts(ids, [f"report w{i}" for i in ids], normal((40, 8), np.float32))
    vectors = documents.vectors[:8] + normal((8, 8), np.float32)
    queries = beir.Texts(ids[:8], [f"w{i}" for i in ids[:8]], vectors)
    lines = list(beir.table(documents, queries, {i: {i: 1} for i in queries.ids}))
    plain, *rows = [[cell.strip() for cell in line.split("|")[2:5]] for line in lines[2:]]
    assert 0 < float(plain[0]) < 1
    assert rows == [[plain[0], "1.0000", "1.0000"]] * 4
