"""The shortlist finds what a full scan finds, also on vectors that quantise badly."""

from functools import partial

import numpy as np
import pytest

from privrag import Key, KnowledgeBase, limits
from privrag.search.shortlist import Shortlist

SIZE, DIMENSION, QUERIES, K = 8000, 128, 400, 10


def clustered(rng, n):
    centres = np.random.default_rng(0).standard_normal((60, DIMENSION))
    return centres[rng.integers(60, size=n)] + 0.8 * rng.standard_normal((n, DIMENSION))


def near_duplicates(rng, n):
    centres = np.random.default_rng(0).standard_normal((12, DIMENSION))
    return centres[rng.integers(12, size=n)] + 0.01 * rng.standard_normal((n, DIMENSION))


def outlier_dimensions(rng, n):
    return clustered(rng, n) * np.where(np.arange(DIMENSION) < 3, 60, 1)


def rare_spikes(rng, n):
    return clustered(rng, n) * np.where(rng.random((n, DIMENSION)) < 0.001, 100, 1)


KINDS = {
    "clustered": clustered,
    "gaussian": lambda rng, n: rng.standard_normal((n, DIMENSION)),
    "near duplicates": near_duplicates,
    "outlier dimensions": outlier_dimensions,
    "rare spikes": rare_spikes,
    "common offset": lambda rng, n: clustered(rng, n) + 12,
    "sparse": lambda rng, n: rng.random((n, DIMENSION)) * (rng.random((n, DIMENSION)) < 0.05),
    "signs": lambda rng, n: np.sign(clustered(rng, n)),
    "all lengths": lambda rng, n: clustered(rng, n) * 10 ** rng.uniform(-9, 9, (n, 1)),
    "all the same": lambda rng, n: np.ones((n, DIMENSION)),
}


@pytest.fixture
def vault():
    with KnowledgeBase.create(":memory:", Key.generate()) as kb:
        yield kb.create_vault("alice", Key.generate())


@pytest.fixture
def proposals(monkeypatch):
    """Counts uses of the shortlist, so that a test cannot pass on full scans alone."""
    calls, propose = [], Shortlist.propose
    monkeypatch.setattr(Shortlist, "propose", lambda *a: calls.append(a[0]) or propose(*a))
    return calls


def add(vault, vectors, first=0):
    rows = range(first, first + len(vectors))
    vault.add([""] * len(rows), vectors, [{"g": row % 4} for row in rows], map(str, rows))


def recall(vault, vectors, queries, filter=None):
    """A hit that ties with the k-th best counts. Every score must be the true cosine."""
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    allowed = np.arange(len(vectors)) % 4 != 0 if filter else slice(None)
    right = 0
    for query in queries:
        cosines = units @ (query / np.linalg.norm(query))
        hits = vault.search(query, K, filter)
        found = cosines[[int(hit.id) for hit in hits]]
        assert [hit.score for hit in hits] == pytest.approx(found, abs=1e-5)
        right += np.sum(found >= np.partition(cosines[allowed], -K)[-K] - 1e-6)
    return right / K / len(queries)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("filter", [None, {"g": {"$ne": 0}}])
def test_recall(vault, proposals, kind, filter):
    rng = np.random.default_rng(1)
    vectors, queries = KINDS[kind](rng, SIZE), KINDS[kind](rng, QUERIES) + 1e-30
    add(vault, vectors)
    assert recall(vault, vectors, queries[queries.max(axis=1) > 1e-20], filter) >= 0.999
    assert proposals


@pytest.mark.parametrize("later", [20, 3000])
def test_vectors_unlike_those_the_shortlist_was_trained_on(vault, proposals, later):
    rng = np.random.default_rng(2)
    first = clustered(rng, SIZE) * (np.arange(DIMENSION) < 64)
    add(vault, first)
    assert recall(vault, first, first[:20]) == 1
    assert proposals
    second = clustered(rng, later) * (np.arange(DIMENSION) >= 64)
    add(vault, second, SIZE)
    assert recall(vault, np.concatenate([first, second]), second[:QUERIES]) >= 0.999


def test_replaced_and_deleted_vectors(vault, proposals):
    rng = np.random.default_rng(3)
    vectors = clustered(rng, SIZE)
    add(vault, vectors)
    recall(vault, vectors, vectors[:20])
    vectors[100:400] = clustered(rng, 300)
    add(vault, vectors[100:400], 100)
    vault.delete(map(str, range(SIZE - 50, SIZE)))
    proposals.clear()
    assert recall(vault, vectors[:-50], np.concatenate([vectors[100:200], vectors[-50:]])) >= 0.999
    assert len(proposals) >= 150


def test_exact_scans_everything(vault, proposals):
    add(vault, vectors := clustered(np.random.default_rng(4), SIZE))
    for row in range(30):
        assert vault.search(vectors[row], 1, exact=True)[0].id == str(row)
    assert not proposals


def units(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def shortlist_of(vectors, bits):
    blocks = partial(np.array_split, vectors, 4)
    return Shortlist(lambda: iter(blocks()), np.ones(len(vectors), np.bool_), bits)


def ruled_out(shortlist, vectors, queries):
    """For each query and each row but strays, whether its own cosine would have ruled it out."""
    above = np.zeros((len(queries), len(vectors)), np.bool_)
    for query, row_of in zip(queries, above, strict=True):
        proposal = shortlist.propose(query, len(vectors), None)
        found = proposal.rows >= 0
        rows = proposal.rows[found]
        cutoffs = np.array(list(map(proposal.cutoff, (vectors[rows] @ query).tolist())))
        row_of[rows] = proposal.estimates[found] < cutoffs - 1e-6
    return np.delete(above, shortlist.strays, axis=1)


@pytest.mark.parametrize("bits", [1, 2, 4])
@pytest.mark.parametrize("kind", sorted({*KINDS, "one hot"} - {"near duplicates"}))
def test_an_estimate_falls_below_the_cutoff_less_than_once_in_a_thousand(kind, bits):
    """Twelve heaps of near duplicates make too few independent pairs for such a rate."""
    rng = np.random.default_rng(5)
    make = KINDS.get(kind, lambda rng, n: np.eye(DIMENSION)[rng.integers(DIMENSION, size=n)])
    vectors = units(make(rng, 1000) + 1e-9)
    queries = np.concatenate([vectors[:50], -vectors[:50], units(clustered(rng, 50))])
    assert ruled_out(shortlist_of(vectors, bits), vectors, queries).mean() < 0.001


@pytest.mark.parametrize("dimension", [1, 2, 7, 33, 1536, 4000, limits.DIMENSION])
def test_cutoffs_hold_in_any_dimension_at_every_fineness(dimension):
    vectors = units(np.random.default_rng(6).standard_normal((300, dimension)))
    shortlist = shortlist_of(vectors, 1)
    while True:
        assert ruled_out(shortlist, vectors, vectors[:40]).mean() < 0.0015
        if not shortlist.refinable:
            break
        shortlist = shortlist_of(vectors, 2 * shortlist.bits)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_rows_put_later_get_the_codes_of_a_fresh_shortlist(bits):
    rng = np.random.default_rng(7)
    vectors = units(rng.standard_normal((301, DIMENSION)))
    shortlist = shortlist_of(vectors[:70], bits)
    vectors[[3, 40, 69]] *= -1
    for rows in ([40, 3, 70], [69], range(71, 300), [300]):
        shortlist.put(np.array(rows), vectors[rows])
    ours, fresh = (
        s.propose(vectors[3], 99, None) for s in (shortlist, shortlist_of(vectors, bits))
    )
    assert ours.rows.tolist() == fresh.rows.tolist()


@pytest.mark.parametrize(("kind", "finer"), [("clustered", False), ("gaussian", True)])
def test_codes_get_finer_only_where_coarse_ones_rule_out_little(vault, proposals, kind, finer):
    rng = np.random.default_rng(8)
    add(vault, vectors := KINDS[kind](rng, SIZE))
    assert recall(vault, vectors, KINDS[kind](rng, QUERIES)) >= 0.999
    assert (proposals[-1].bits > 1) == finer


@pytest.mark.parametrize("zeros", [3, 500])
def test_zero_vectors_and_free_rows_beside_a_common_offset(vault, proposals, zeros):
    rng = np.random.default_rng(9)
    vectors = KINDS["common offset"](rng, SIZE)
    vectors[:zeros] = 0
    add(vault, vectors)
    vault.delete(map(str, range(SIZE - 600, SIZE)))
    assert recall(vault, vectors[:-600], vectors[1000:1100]) >= 0.999
    assert recall(vault, vectors[:-600], -vectors[1000:1010]) == 1
    add(vault, vectors[-600:-599], SIZE - 600)
    before = proposals[-1]
    vault.search(vectors[-600])
    assert proposals[-1] is before  # free rows are no strays, so the add built nothing anew


def test_a_late_row_of_a_large_vault_can_be_replaced(vault, proposals):
    vectors = np.random.default_rng(10).standard_normal((40_000, 32))
    add(vault, vectors)
    recall(vault, vectors, vectors[:20])
    vectors[-1] *= -1
    add(vault, vectors[-1:], len(vectors) - 1)
    proposals.clear()
    assert recall(vault, vectors, vectors[-1:]) == 1
    assert proposals


@pytest.mark.parametrize("bits", [1, 2, 4])
@pytest.mark.parametrize("cosine", [0.3, 0.6, 0.9, 0.999])
def test_the_cutoff_holds_for_near_neighbours_and_is_not_slack(bits, cosine):
    rng = np.random.default_rng(11)
    vectors, noise = rng.standard_normal((2, 500, 384))
    vectors = units(vectors)
    noise = units(noise - np.vecdot(noise, vectors)[:, None] * vectors)
    shortlist, slack = shortlist_of(vectors, bits), []
    for row, query in enumerate(units(cosine * vectors + (1 - cosine**2) ** 0.5 * noise)):
        proposal = shortlist.propose(query, 50, None)
        slack.append(proposal.estimates[proposal.rows == row].item() - proposal.cutoff(cosine))
    assert 3.2 < np.mean(slack) / np.std(slack) < 4.7


@pytest.mark.parametrize("kind", ["clustered", "common offset"])
def test_each_single_write_shows_in_the_next_search(vault, proposals, kind):
    """Late rows wait for their codes, and may be deleted, or used again, meanwhile."""
    rng = np.random.default_rng(12)
    vectors = KINDS[kind](rng, SIZE + 200)
    add(vault, vectors[:SIZE])
    recall(vault, vectors[:SIZE], vectors[:20])
    proposals.clear()
    gone = set()
    for row in range(SIZE, len(vectors)):
        add(vault, vectors[row : row + 1], row)
        if row % 50 == 9:
            gone |= (doomed := {row - 1, row - 4, row - SIZE})
            vault.delete(map(str, doomed))
        for wanted in (row, row - 1, row - 4, row - 40):
            for filter in (None, {"g": {"$ne": 0}}):
                ids = [int(hit.id) for hit in vault.search(vectors[wanted], K, filter)]
                assert (ids[0] == wanted) == (wanted not in gone and bool(wanted % 4 or not filter))
                assert len(set(ids) - gone) == K
    assert len(proposals) > 1500
    assert proposals[-1].size > SIZE
