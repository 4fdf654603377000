"""Keyword and hybrid search, both beside tantivy (a few chunks) and inside it (many)."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from math import log

import numpy as np
import pytest

from privrag import KnowledgeBase, limits
from privrag.search import keywords, postings


@pytest.fixture(params=["recent", "committed"])
def either_half(request, monkeypatch):
    if request.param == "committed":
        monkeypatch.setattr(keywords, "_RECENT", 0)


def add(vault, texts, **more):
    return vault.add(texts, np.ones((len(texts), 2)), **more)


def texts_of(hits):
    return [hit.text for hit in hits]


def bm25(texts, query):
    counts = [Counter(text.split()) for text in texts]
    average = sum(count.total() for count in counts) / len(counts)
    scores = np.zeros(len(texts))
    for term in query.split():
        holders = sum(term in count for count in counts)
        rarity = log(1 + (len(texts) - holders + 0.5) / (holders + 0.5))
        for row, count in enumerate(counts):
            damping = 1.2 * (0.25 + 0.75 * count.total() / average)
            scores[row] += rarity * 2.2 * count[term] / (count[term] + damping)
    return scores


VOCABULARY = [f"{a}{b}x" for a in "bcdfg" for b in "hjklmnpq"]


def random_texts(pick, count):
    rates = [1 / (rank + 1) for rank in range(len(VOCABULARY))]
    return [" ".join(pick.choices(VOCABULARY, rates, k=pick.randint(8, 30))) for _ in range(count)]


@pytest.mark.parametrize("private", [1, 20, 400])
def test_scores_are_those_of_one_index_over_private_and_public(kb, alice, private):
    pick = random.Random(private)
    texts = random_texts(pick, 1000)
    ids = add(alice, texts[:private]) + add(kb.public, texts[private:])
    for _ in range(5):
        query = " ".join(pick.sample(VOCABULARY, 3))
        expected = {i: score for i, score in zip(ids, bm25(texts, query), strict=True) if score}
        hits = alice.search_keywords(query, 10**30)
        assert {hit.id: hit.score for hit in hits} == pytest.approx(expected, rel=0.03)
        best = [hit.score for hit in alice.search_keywords(query, 10)]
        assert best == pytest.approx([hit.score for hit in hits[:10]], rel=1e-5)


def test_deletes_do_not_tilt_scores_between_vaults(kb, alice):
    ids = add(kb.public, ["common word"] * 3000 + ["other word"] * 3)
    add(alice, ["common word"])
    alice.search_keywords("common")
    kb.public.delete(ids[:300])
    scores = {hit.source: hit.score for hit in alice.search_keywords("common", 9999)}
    assert scores["public"] == pytest.approx(scores["private"], rel=1e-3)


CODES = [
    ("0002-8215-01", ["0002-8215-02", "8215-0002-01", "0002-8216-01"]),
    ("1:23-cv-456", ["1:23-cv-457", "2:23-cv-456", "1:23-cv-9 and 2:19-cv-456"]),
    ("E11.9", ["E11.8", "E10.9", "E11"]),
    ("J1745", ["J1746", "J174", "J17450"]),
    ("A-1234", ["B-1234", "1234-A"]),
    ("99213", ["99214", "992130"]),
    ("(2023)京01民初123号", ["(2023)京01民初124号", "(2023)京01刑初123号"]),
]


@pytest.mark.parametrize(("code", "near_misses"), CODES)
@pytest.mark.parametrize("form", ["{}", "see REF:{}-abc, below", "编号{}。"])
def test_an_exact_code_comes_first(kb, alice, either_half, code, near_misses, form):
    """The near misses have the question's other words, and its very vector."""
    right = form.format(code.lower()) + " padding" * 100
    question = "latest ruling and dosage schedule for {}?"
    wrong = [question.format(miss) for miss in near_misses]
    for holder, other in [(alice, kb.public), (kb.public, alice)]:
        holder.clear(), other.clear()
        holder.add([right] + ["padding"] * 60, [[-1, 0]] + [[1, 1]] * 60)
        other.add(wrong, [[1, 0]] * len(wrong))
        for query in (code, question.format(code)):
            assert texts_of(alice.search_keywords(query, 1)) == [right]
            assert texts_of(alice.search_hybrid(query, [1, 0], 1)) == [right]


@pytest.mark.parametrize("amount", ["5-year", "2.5mg", "1990s", "50000", "type-2", "3.14159"])
def test_an_amount_is_no_code(alice, amount):
    alice.add([f"a {amount} lease", "lung cancer survival"], [[0, 1], [1, 0]])
    query = f"{amount} survival in lung cancer"
    assert alice.search_hybrid(query, [1, 0])[0].text == "lung cancer survival"


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("meniere", "Maladie de Ménière"),
        ("MÉNIÈRE", "Me\u0301nie\u0300re"),
        ("strasse", "Hauptplatz, Straße"),
        ("lodz", "Łódź"),
        ("διαβητης", "Διαβήτης"),
        ("диабет", "Сахарный ДИАБЕТ"),
        ("糖尿病", "患者有二型糖尿病史"),
        ("肺", "右肺结节"),
        ("insulin", "每天注射insulin两次"),
        ("インスリン", "毎日ｲﾝｽﾘﾝを注射する"),
        ("당뇨병", "당뇨병은 만성 질환"),
        ("fibrosis", "\ufb01bro\u00adsis"),
        ("injections", "injected"),
        ("to be or not to be", "To be, or not to be"),
        ("WHO unheard", "the WHO says"),
        ("name\ud800", "file\udc80name"),
    ],
)
def test_words_are_found_however_they_are_written(alice, either_half, query, text):
    add(alice, [text, "something else", "今天天气很好", ""])
    assert texts_of(alice.search_keywords(query)) == [text]


def test_chinese_words_outrank_their_scattered_characters(alice, either_half):
    add(alice, ["病人尿里有糖", "他确诊了糖尿病并且开始治疗"])
    assert "糖尿病" in alice.search_keywords("糖尿病")[0].text


@pytest.mark.parametrize(
    "query", ["-red", "+red^9", '"red', "text:red", "NOT red", "(red", "red*", "red~2", "\\red\0"]
)
def test_query_syntax_is_only_text(alice, either_half, query):
    add(alice, ["red", "blue", "redo"])
    assert texts_of(alice.search_keywords(query)) == ["red"]


@pytest.mark.parametrize("query", ["", " ", "*", "key:[0 TO 9]", "held:true", "x" * 99_999])
def test_a_query_that_matches_nothing(alice, either_half, query):
    assert alice.search_keywords(query) == alice.search_hybrid(query, [1, 0]) == []
    alice.add(["red", "blue"], [[0, 1], [1, 0]])
    assert alice.search_keywords(query) == []
    assert texts_of(alice.search_hybrid(query, [1, 0])) == ["blue", "red"]


def test_a_long_query_keeps_its_rarest_words(alice, either_half):
    common = " ".join(a + b for a in VOCABULARY for b in VOCABULARY)
    add(alice, [common] * 30 + ["needle"])
    query = f"{common} needle".ljust(limits.QUERY_LENGTH)
    assert "needle" in texts_of(alice.search_keywords(query, 31))


def test_alpha_runs_from_keywords_to_vectors(kb, alice):
    pick, normal = random.Random(0), np.random.default_rng(0).standard_normal
    for vault in (alice, kb.public):
        vault.add(random_texts(pick, 100), normal((100, 8)))
    text, vector = "bkx cjx gqx", normal(8)
    by_alpha = {alpha: alice.search_hybrid(text, vector, 9, alpha=alpha) for alpha in (0, 0.5, 1)}
    assert texts_of(by_alpha[0]) == texts_of(alice.search_keywords(text, 9))
    assert texts_of(by_alpha[1]) == texts_of(alice.search(vector, 9))
    for hits in by_alpha.values():
        scores = [hit.score for hit in hits]
        assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] < scores[0] <= 1


@pytest.mark.parametrize("seed", range(2))
def test_the_index_follows_writes_from_any_client(url, master, key, alice, monkeypatch, seed):
    monkeypatch.setattr(keywords, "_RECENT", 25)
    pick, model = random.Random(seed), {}
    with KnowledgeBase.open(url, master) as other_client:
        writers = [alice, other_client.unlock("alice", key)]
        for _ in range(60):
            ids = [str(n) for n in pick.sample(range(600), pick.choice([1, 2, 10, 300]))]
            if pick.random() < 0.6:
                texts = random_texts(pick, len(ids))
                add(pick.choice(writers), texts, ids=ids, metadatas=[{"n": int(i)} for i in ids])
                model.update(zip(ids, texts, strict=True))
            else:
                pick.choice(writers).delete(ids)
                model = {i: model[i] for i in model.keys() - ids}
            word, below = pick.choice(VOCABULARY), pick.choice([6, 100, 600])
            filter = {"n": {"$lt": below}} if below < 600 else None
            expected = {i: t for i, t in model.items() if word in t and int(i) < below}
            hits = alice.search_keywords(word, 999, filter)
            assert len(hits) == len(expected) and {h.id: h.text for h in hits} == expected
            best = [hit.score for hit in alice.search_keywords(word, 3, filter)]
            assert best == pytest.approx([hit.score for hit in hits[:3]], rel=0.02)


def test_writes_leave_nothing_for_the_next_query_to_build(alice, monkeypatch):
    texts = random_texts(random.Random(0), 2000)
    add(alice, texts[:1000], metadatas=[{"n": n} for n in range(1000)])

    def query():
        return alice.search_hybrid("bhx", [1, 1], 5, {"n": {"$gte": 900}})

    query()
    for write in [
        lambda: add(alice, texts[:1]),
        lambda: alice.delete(filter={"n": {"$lt": 700}}),
        lambda: add(alice, texts[1000:]),
    ]:
        write()
        with monkeypatch.context() as patch:
            patch.setattr("privrag.engine.table.Table.scan", None)
            patch.setattr(postings.Committed, "__init__", None)
            patch.setattr(postings.Recent, "add", None)
            assert len(query()) == 5


def test_threads_search_while_another_writes(alice, monkeypatch):
    monkeypatch.setattr(keywords, "_RECENT", 20)
    add(alice, ["anchor"], metadatas=[{"n": 1}])

    def write():
        for _ in range(12):
            alice.delete(add(alice, ["ballast"] * 100, metadatas=[{"n": 1}] * 100)[5:])

    def read():
        while not writing.done():
            assert texts_of(alice.search_keywords("anchor", 9, {"n": 1})) == ["anchor"]

    with ThreadPoolExecutor(3) as pool:
        writing = pool.submit(write)
        for future in [pool.submit(read), pool.submit(read), writing]:
            future.result()
    assert len(alice.search_keywords("ballast", 999)) == 60
