"""Vector search, MMR and outside corpora against references."""

import numpy as np
import pytest
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from privrag import Check, Chunk, Corpus, InvalidValueError, Key


def cosines(vectors, query):
    return vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def fill(vault, name, vectors):
    ids = [f"{name}{n}" for n in range(len(vectors))]
    vault.add([f"word {i}" for i in ids], vectors, [{"n": n} for n in range(len(ids))], ids)
    return ids


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal


@pytest.mark.parametrize("k", [0, 1, 10, 300, 10**30])
def test_results_equal_an_exact_search_of_own_and_public_chunks(kb, vault, scheme, normal, k):
    own, public, others = normal((3, 300, 24)) * np.exp(normal((3, 300, 1)))
    ids = fill(vault, "private", own) + fill(kb.public, "public", public)
    fill(kb.create_vault("bob", Key.generate(), scheme), "bob", others)
    for query in [*normal((3, 24)), own[0], public[0], *others[:3]]:
        scores = cosines(np.concatenate([own, public]), query)
        order = np.argsort(-scores)
        hits = vault.search(query, k)
        assert [hit.score for hit in hits] == pytest.approx(scores[order[:k]], abs=1e-5)
        assert {hit.id for hit in hits} == {ids[i] for i in order[:k]}
        assert all(hit.id.startswith(hit.source) and hit.score <= 1 for hit in hits)
        alone = vault.search(query, k, public=False)
        assert {hit.id for hit in alone} == set([ids[i] for i in order if i < 300][:k])


def test_no_kind_of_search_reaches_another_user(kb, vault, key, scheme, normal):
    theirs = normal((20, 8))
    bob = kb.create_vault("bob", key, scheme)
    fill(bob, "bob", theirs)
    own = fill(vault, "private", normal((5, 8))) + fill(kb.public, "public", normal((5, 8)))
    assert bob.search_hybrid("bob0", theirs[0])[0].id == "bob0"
    for hits in [
        vault.search(theirs[0], 99),
        vault.search_mmr(theirs[0], 99),
        vault.search_keywords("word bob0", 99),
        vault.search_hybrid("word bob0", theirs[0], 99),
    ]:
        assert {hit.id for hit in hits} == set(own)
    with pytest.raises(InvalidValueError, match="this user"):
        vault.search(theirs[0], include=[bob])


def test_a_zero_vector_scores_zero(alice):
    alice.add(["zero", "one"], [[0, 0], [1, 0]])
    assert [hit.score for hit in alice.search([1, 0])] == [1, 0]
    assert [hit.score for hit in alice.search_mmr([0, 0])] == [0, 0]


@pytest.mark.parametrize("lambda_mult", [0, 0.25, 0.5, 1])
def test_mmr_picks_what_langchain_does(kb, alice, normal, lambda_mult):
    vectors = normal((200, 12)) * np.exp(normal((200, 1)))
    ids = fill(alice, "private", vectors[:100]) + fill(kb.public, "public", vectors[100:])
    for query in normal((10, 12)):
        scores = cosines(vectors, query)
        pool = np.argsort(-scores)[:30]
        picks = pool[maximal_marginal_relevance(query, list(vectors[pool]), lambda_mult, 8)]
        hits = alice.search_mmr(query, 8, fetch_k=30, lambda_mult=lambda_mult)
        assert [hit.id for hit in hits] == [ids[i] for i in picks]
        assert [hit.score for hit in hits] == pytest.approx(scores[picks], abs=1e-5)


class Library(Corpus):
    """Returns everything, worst first and unfiltered, which the core has to put right."""

    name = "library"

    def __init__(self, vectors):
        self.vectors, self.asked = vectors, []

    def nearest(self, vector, k, filter):
        self.asked.append((k, filter))
        rows = enumerate(self.vectors)
        return [Chunk(f"library{n}", "t", {"n": np.int64(n)}, vector) for n, vector in rows]


def test_an_outside_corpus_merges_on_equal_terms(kb, alice, normal):
    vectors, query = normal((30, 6)), normal(6)
    library = Library(vectors[20:] * 50)
    ids = fill(alice, "private", vectors[:10]) + fill(kb.public, "public", vectors[10:20])
    ids += [f"library{n}" for n in range(10)]
    order = np.argsort(-cosines(vectors, query))
    hits = alice.search(query, 12, {"n": {"$gte": 4}}, include=[library])
    assert [hit.id for hit in hits] == [ids[i] for i in order if i % 10 >= 4][:12]
    assert all(hit.id.startswith(hit.source) for hit in hits)
    assert library.asked == [(12, Check("n", "$gte", 4))]
    picks = order[maximal_marginal_relevance(query, list(vectors[order]), 0.5, 9)]
    hits = alice.search_mmr(query, 9, include=[library], fetch_k=30)
    assert [hit.id for hit in hits] == [ids[i] for i in picks]
    assert alice.search(query, include=[Library([])]) == alice.search(query)


def test_what_an_outside_corpus_cannot_do_raises(alice):
    include = [Library([[1, 0, 0]])]
    with pytest.raises(InvalidValueError, match=r"2 dimensions, but library .* 3"):
        alice.search([1, 0], include=include)
    with pytest.raises(InvalidValueError, match="function"):
        alice.search([1, 0, 0], filter=bool, include=include)
    with pytest.raises(InvalidValueError, match="outside corpus"):
        alice.search_keywords("t", include=include)
    with pytest.raises(InvalidValueError, match="outside corpus"):
        alice.search_hybrid("t", [1, 0, 0], include=include)
    include[0].name = "private"
    with pytest.raises(InvalidValueError, match="named"):
        alice.search([1, 0, 0], include=include)
