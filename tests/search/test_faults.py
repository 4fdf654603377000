"""Faults that users report in other stores, and bad arguments."""

import multiprocessing
from math import inf, nan

import numpy as np
import pytest

from privrag import InvalidTypeError, InvalidValueError


def texts_of(results):
    return sorted(result.text for result in results)


def test_the_one_distant_chunk_that_passes_is_found(vault):
    vault.add(["word"] * 50, [[1, 0]] * 50, [{"ok": False}] * 50)
    vault.add(["far " * 30 + "word"], [[-1, 0]], [{"ok": True}], ["far"])
    for filter in ({"ok": True}, lambda metadata: metadata["ok"]):
        for hits in [
            vault.search([1, 0], 1, filter),
            vault.search_mmr([1, 0], 1, filter),
            vault.search_keywords("word", 1, filter),
            vault.search_hybrid("word", [1, 0], 1, filter),
        ]:
            assert [hit.id for hit in hits] == ["far"]


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"$or": [{"$and": [{"a": 1}, {"b": 1}]}, {"c": 1}]}, ["ab", "bc", "c"]),
        ({"b": 1, "$or": [{"a": 1}, {"c": 1}]}, ["ab", "bc"]),
        ({"a": {"$ne": 1}}, ["bc", "c"]),
        ({"document_id": "mine"}, ["a"]),
        ({"$id": ["mine"]}, ["c"]),
    ],
)
def test_all_of_a_filter_applies(alice, filter, expected):
    texts = ["a", "ab", "bc", "c"]
    metadatas = [dict.fromkeys(text, 1) for text in texts]
    metadatas[0]["document_id"] = "mine"
    alice.add(texts, [[1]] * 4, metadatas, [None, None, None, "mine"])
    assert texts_of(alice.search([1], 9, filter)) == expected


def test_the_last_write_of_an_id_wins(vault):
    vault.add(["old"], [[1, 0]], [{"old": 1}], ["x"])
    assert vault.add(["first", "last"], [[1, 1], [0, 1]], ids=["x", "x"]) == ["x", "x"]
    (chunk,) = vault.chunks()
    assert (chunk.text, chunk.metadata, chunk.vector.tolist()) == ("last", {}, [0, 1])


def test_a_lone_surrogate_comes_back(vault):
    odd = "caf\udce9 \ud83d\0"
    vault.add([odd], [[1]], [{odd: odd}], [odd])
    (hit,) = vault.search([1], filter={odd: odd})
    assert (hit.id, hit.text, hit.metadata) == (odd, odd, {odd: odd})


def test_nothing_in_and_nothing_out(vault):
    assert vault.add([], []) == vault.search([1]) == vault.search_mmr([1]) == vault.chunks() == []
    vault.add(["t"], [[1, 2, 3]])
    assert vault.delete([]) == vault.delete([], filter={"n": {"$ne": 1}}) == 0
    with pytest.raises(InvalidValueError, match=r"clear\(\)"):
        vault.delete()
    assert vault.count() == 1


def test_a_public_corpus_of_another_dimension_is_named(kb, vault):
    vault.add(["t"], [[1, 2, 3]])
    kb.public.add(["t"], [[1, 2, 3, 4]])
    with pytest.raises(InvalidValueError, match=r"3 dimensions, but the public corpus .* 4"):
        vault.search([1, 2, 3])
    assert len(vault.search([1, 2, 3], public=False)) == 1


def test_an_erased_user_starts_empty(kb, vault, key):
    vault.add(["old word"], [[1]], [{"n": 1}], ["x"])
    vault.search_hybrid("word", [1], filter={"n": 1})
    kb.erase("alice")
    again = kb.create_vault("alice", key)
    assert again.get(["x"]) == again.search_keywords("word") == []
    again.add(["new word"], [[1]], [{"n": 1}], ["x"])
    assert texts_of(again.search_hybrid("word", [1], filter={"n": 1})) == ["new word"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_search_fork_and_search_again(alice):
    vectors = np.random.default_rng(0).standard_normal((3000, 256))
    alice.add([f"w{n}" for n in range(3000)], vectors)

    def search():
        for n in range(20):
            assert alice.search_hybrid(f"w{n}", vectors[n], 1)[0].text == f"w{n}"

    def in_child():
        search()
        alice.add(["forked"] * 300, vectors[-300:])
        assert len(alice.search_keywords("forked", 999)) == 300

    search()
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    search()
    assert len(alice.search_keywords("forked", 999)) == 300


V, TWO = [1, 2, 3], ["hush", "hush"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: v.add(["hush"] * 3, [V] * 3, ids=TWO), "3 texts but 2 ids"),
        (lambda v: v.add(TWO, [V]), "2 texts but 1 vectors"),
        (lambda v: v.add(TWO, [V, V], [{}]), "2 texts but 1 metadatas"),
        (lambda v: v.add("hush", [V] * 4), "texts must be a list"),
        (lambda v: v.add(["hush", b"hush"], [V, V]), r"texts\[1\]"),
        (lambda v: v.add(TWO, [V, V], ids="ab"), "ids must be a list"),
        (lambda v: v.add(TWO, [V, V], ids=["hush", 7]), r"ids\[1\]"),
        (lambda v: v.add(TWO, [V, V], ids=["hush", ""]), r"ids\[1\] is empty"),
        (lambda v: v.add(TWO, [V, V], {"a": "hush", "b": 1}), "metadatas must be a list"),
        (lambda v: v.add(TWO, [V, V], [{}, "hush"]), r"metadatas\[1\]"),
        (lambda v: v.add(TWO, [V, V], [{}, {"a": [ValueError("hush")]}]), "row 1.*ValueError"),
        (lambda v: v.add(["hush"], [[1, 2, 3, 4]]), "4 dimensions.* 3"),
        (lambda v: v.add(TWO, [V, [1, 2]]), "row 1 has 2 dimensions"),
        (lambda v: v.add(TWO, [V, [1, nan, 3]]), "row 1 holds NaN"),
        (lambda v: v.add(TWO, np.array([V, [1, -inf, 3]])), "row 1 holds NaN or infinity"),
        (lambda v: v.add(TWO, [V, [1, 1e39, 3]]), "row 1"),
        (lambda v: v.add(TWO, [V, [1, "hush", 3]]), "row 1"),
        (lambda v: v.add(TWO, [V, None]), "row 1"),
        (lambda v: v.add(["hush"] * 3, V), "row 0"),
        (lambda v: v.add(["hush"], [[]]), "dimensions"),
        (lambda v: v.search([1, 2, 3, 4]), "4 dimensions.* 3"),
        (lambda v: v.search([1, nan, 3]), "NaN"),
        (lambda v: v.search("hush"), "query vector"),
        (lambda v: v.search([V]), "query vector"),
        (lambda v: v.search(V, -1), "k must"),
        (lambda v: v.search(V, "hush"), "k must"),
        (lambda v: v.search(V, 2.5), "k must"),
        (lambda v: v.search(V, include="hush"), "include"),
        (lambda v: v.search(V, include=["hush"]), "include"),
        (lambda v: v.search_mmr(V, fetch_k=-1), "fetch_k"),
        (lambda v: v.search_mmr(V, lambda_mult=2), "lambda_mult"),
        (lambda v: v.search_keywords(["hush"]), "must be a string"),
        (lambda v: v.search_hybrid(V, "hush"), "must be a string"),
        (lambda v: v.search_hybrid("hush", V, alpha=nan), "alpha"),
        (lambda v: v.search_hybrid("hush", [1, 2]), "2 dimensions.* 3"),
        (lambda v: v.get("hush"), "ids must be a list"),
        (lambda v: v.delete("hush"), "ids must be a list"),
        (lambda v: v.delete(["hush", None]), r"ids\[1\]"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(vault, call, message):
    vault.add(["kept"], [V], ids=["hush"])
    before = vault.chunks()
    with pytest.raises((InvalidTypeError, InvalidValueError), match=message) as error:
        call(vault)
    assert "hush" not in f"{error.value} {error.value.__cause__} {error.value.__context__}"
    assert vault.chunks() == before
