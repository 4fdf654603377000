"""The filter engine agrees with a naive evaluator, and raises on what it cannot honour."""

import operator
import random
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import inf, nan

import numpy as np
import pytest

from privrag import InvalidTypeError, InvalidValueError, KnowledgeBase

EAST = timezone(timedelta(hours=2))
NUMBERS = [0, 1, -1, 1.0, 2.5, True, False, inf, -inf, nan, Decimal("2.5"), Decimal("NaN"), 300]
HUGE = [2**53, 2**53 + 1, float(2**53), 2**64, 10**400, -(10**400), 10**5000]
STRINGS = ["", "a", "A", "ab", "b", "a%b", "a_b", "a\nb", "[a]*", "É", "é", "\ud800", "1"]
TIMES = [
    *(date(2024, 1, 1), date(2024, 1, 2), datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1)),
    *(datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 2, tzinfo=EAST)),
    *(datetime.min.replace(tzinfo=EAST), datetime.max, time(1), time(1, tzinfo=EAST)),
    *(time(0, tzinfo=UTC), timedelta(0), timedelta(days=1)),
]
ORDERED = [*NUMBERS, *HUGE, *STRINGS, *TIMES, b"", b"\x01a"]
CONTAINERS = [
    *([], [1], [1.0, "a"], ["a", "b"], [[1]], [None], [10**5000], (1,), ([1],), ()),
    *({1}, frozenset({1}), {}, {"x": 1}, {"x": "a", "a": None}, {"x": {"y": 2.5}}),
]
VALUES = [*ORDERED, *CONTAINERS, None]
NO_TEXT = [v for v in CONTAINERS if not isinstance(v, dict)] + [[2.5, True], TIMES, None, 1]
KEYS = ["a", "b", "tags", "a.x", "a.x.y", "absent", "$id"]
PATTERNS = ["%", "a%", "%b", "_", "a_b", r"a\_b", r"a\%b", "[a]*", "É", "%a%b%", ""]
COMPARE = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
NEGATED = {"$ne": "$eq", "$neq": "$eq", "$nin": "$in", "$not_contains": "$contains"}
ABSENT = object()


def like(pattern, text, flags=0):
    tokens = re.findall(r"\\.|.", pattern, re.S)
    regex = "".join({"%": ".*", "_": "."}.get(t) or re.escape(t[-1]) for t in tokens)
    return isinstance(text, str) and bool(re.fullmatch(regex, text, re.S | flags))


def holds(value, name, operand):
    if name in NEGATED:
        return not holds(value, NEGATED[name], operand)
    if name == "$not":
        return not field_matches(value, operand)
    if name == "$exists":
        return (value is not ABSENT) == operand
    if name == "$empty":
        return (value is ABSENT or value is None or value == "" or value == []) == operand
    if value is ABSENT:
        return False
    rules = {
        "$eq": lambda: value == operand,
        "$in": lambda: any(value == item for item in operand),
        "$between": lambda: operand[0] <= value <= operand[1],
        "$contains": lambda: operand in value,
        "$any": lambda: any(holds(value, "$contains", item) for item in operand),
        "$all": lambda: all(holds(value, "$contains", item) for item in operand),
        "$like": lambda: like(operand, value),
        "$ilike": lambda: like(operand, value, re.I),
        "$substring": lambda: isinstance(value, str) and operand in value,
        "$isubstring": lambda: isinstance(value, str) and operand.lower() in value.lower(),
    }
    try:
        return COMPARE[name](value, operand) if name in COMPARE else rules[name]()
    except (TypeError, ValueError, ArithmeticError):
        return False


def field_matches(value, test):
    if isinstance(test, dict):
        return all(holds(value, name, operand) for name, operand in test.items())
    return holds(value, "$in" if isinstance(test, list | tuple | set | frozenset) else "$eq", test)


def look_up(key, id_, metadata):
    if key in ("$id", *metadata):
        return metadata.get(key, id_)
    for part in key.split("."):
        metadata = metadata.get(part, ABSENT) if isinstance(metadata, dict) else ABSENT
    return metadata


def matches(filter, id_, metadata):
    def item(key, test):
        if key not in ("$and", "$or", "$not"):
            return field_matches(look_up(key, id_, metadata), test)
        parts = [matches(f, id_, metadata) for f in ([test] if isinstance(test, dict) else test)]
        return {"$and": all(parts), "$or": any(parts), "$not": not any(parts)}[key]

    return all(item(key, test) for key, test in filter.items())


def random_test(pick, depth=0):
    def some(pool):
        return pick.sample(pool, pick.randrange(5))

    if pick.random() < 0.15:
        return pick.choice([v for v in VALUES if not isinstance(v, dict)])
    operands = {
        **dict.fromkeys(["$eq", "$ne", "$neq", "$contains", "$not_contains"], pick.choice(VALUES)),
        **dict.fromkeys(["$in", "$nin"], some([*VALUES, "7", "12"])),
        **dict.fromkeys(["$any", "$all"], some([1, "a", "b", "x", None, [1]])),
        **dict.fromkeys(COMPARE, pick.choice(ORDERED)),
        **dict.fromkeys(["$like", "$ilike"], pick.choice(PATTERNS)),
        **dict.fromkeys(["$substring", "$isubstring"], pick.choice(STRINGS)),
        **dict.fromkeys(["$exists", "$empty"], pick.random() < 0.5),
        "$between": pick.sample(pick.choice([NUMBERS, HUGE, STRINGS, TIMES]), 2),
        "$not": random_test(pick, 1) if depth == 0 else 1,
    }
    return {name: operands[name] for name in pick.sample(list(operands), pick.choice([1, 1, 1, 2]))}


def random_filter(pick, depth=0):
    filter = {}
    for _ in range(pick.choice([1, 1, 1, 2])):
        if depth < 3 and pick.random() < 0.25:
            join = pick.choice(["$and", "$or", "$not"])
            parts = [random_filter(pick, depth + 1) for _ in range(pick.randrange(4))]
            filter[join] = parts[0] if join == "$not" and len(parts) == 1 else parts
        else:
            filter[pick.choices(KEYS, [8, 6, 4, 2, 1, 1, 1])[0]] = random_test(pick)
    return filter


def ids_of(results):
    return sorted(result.id for result in results)


@pytest.mark.parametrize("seed", range(3))
def test_every_path_agrees_with_a_naive_evaluator(url, master, key, alice, monkeypatch, seed):
    monkeypatch.setattr("privrag.search.keywords._RECENT", 30)
    monkeypatch.setattr("privrag.search.columns._SPARE_VALUES", -250)
    pick, normal = random.Random(seed), np.random.default_rng(seed).standard_normal
    model, telling = {}, 0
    with KnowledgeBase.open(url, master) as other_client:
        writers = [alice, other_client.unlock("alice", key)]
        for _ in range(12):
            ids = [str(n) for n in pick.sample(range(300), pick.choice([1, 5, 200]))]
            ids = ids if len(model) > 20 else [str(n) for n in range(300)]
            keys = [pick.sample(["a", "b", "a.x", "tags"], pick.randrange(5)) for _ in ids]
            pools = {"tags": NO_TEXT}
            metadatas = [{k: pick.choice(pools.get(k, VALUES)) for k in own} for own in keys]
            pick.choice(writers).add(["word"] * len(ids), normal((len(ids), 4)), metadatas, ids)
            model.update(zip(ids, metadatas, strict=True))
            for _ in range(40):
                filter, query = random_filter(pick), normal(4)
                expected = sorted(i for i in model if matches(filter, i, model[i]))
                telling += 0 < len(expected) < len(model)
                assert alice.count(filter) == len(expected)
                top = [hit.id for hit in alice.search(query, 999) if hit.id in expected][:3]
                assert [hit.id for hit in alice.search(query, 3, filter)] == top
            assert ids_of(alice.chunks(filter)) == expected
            assert ids_of(alice.search_mmr(query, 999, filter)) == expected
            assert ids_of(alice.search_keywords("word", 999, filter)) == expected
            assert ids_of(alice.search_hybrid("word", query, 999, filter)) == expected
            assert len(alice.search_keywords("word", 3, filter)) == min(3, len(expected))
            doomed = {"$and": [filter, {"$id": {"$ne": "kept"}}]}
            assert pick.choice(writers).delete(filter=doomed) == len(expected)
            model = {i: model[i] for i in model.keys() - expected}
            assert ids_of(alice.chunks()) == sorted(model)
    assert telling > 200


@pytest.mark.parametrize("modulus", [1, 3, 97, 1000])
def test_a_function_filters_as_the_same_dict_does(kb, alice, modulus):
    normal = np.random.default_rng(0).standard_normal
    for vault in (alice, kb.public):
        texts = [f"word {'pad ' * n}" for n in range(400)]
        vault.add(texts, normal((400, 8)), [{"n": n} for n in range(1, 401)])
    function, as_dict = lambda m: m["n"] % modulus == 0, {"n": list(range(0, 401, modulus))}
    query = normal(8)
    assert alice.search(query, 5, function) == alice.search(query, 5, as_dict)
    assert alice.search_mmr(query, 5, function) == alice.search_mmr(query, 5, as_dict)
    by_words = [alice.search_keywords("word", 5, f) for f in (function, as_dict)]
    assert [hit.score for hit in by_words[0]] == pytest.approx([hit.score for hit in by_words[1]])
    assert all(function(hit.metadata) for hit in alice.search_hybrid("word", query, 5, function))
    assert alice.chunks(function) == alice.chunks(as_dict)
    assert alice.delete(filter=function) == 400 // modulus
    assert alice.count(as_dict) == 0


def test_a_function_that_fails_or_edits_metadata_changes_nothing(alice):
    alice.add(["a", "b"], [[1], [1]], [{"n": 1}, {}])
    before = alice.chunks()
    with pytest.raises(KeyError):
        alice.delete(filter=lambda metadata: metadata["n"])
    alice.search([1], filter=lambda metadata: metadata.clear() is None)
    assert alice.chunks() == before


def test_tags_are_found_as_they_change(alice):
    def add(id_, tags):
        alice.add(["t"], [[1]], [{"tags": tags}], [id_])

    def tagged(tag):
        return ids_of(alice.chunks({"tags": {"$contains": tag}}))

    add("list", ["red", "red", ["blue"]]), add("set", {"blue", 1})
    assert (tagged("red"), tagged("blue"), tagged(1.0)) == (["list"], ["set"], ["set"])
    add("list", ["blue"])
    assert (tagged("red"), tagged("blue")) == ([], ["list", "set"])
    add("text", "bored"), add("tuple", ("red",))
    assert tagged("red") == ["text", "tuple"]


def test_more_keys_than_columns_kept(alice):
    alice.add(["t"] * 100, np.ones((100, 2)), [{f"k{n}": n} for n in range(100)])
    wide = {"$or": [{f"k{n}": n} for n in range(0, 200, 2)]}
    assert alice.count(wide) == 50
    alice.add(["t"], [[1, 1]], [{"k0": 0, "k1": 1}])
    assert (alice.count(wide), alice.count({"k1": 1})) == (51, 2)


def test_numpy_values_filter_as_python_ones(alice):
    alice.add(["t"] * 3, np.ones((3, 2)), [{"n": np.int64(n)} for n in range(3)])
    assert alice.count({"n": np.int32(1)}) == 1
    assert alice.count({"n": {"$in": np.arange(2)}}) == 2
    assert alice.count({"n": {"$gt": np.float32(0.5)}}) == 2


async def never_awaited(metadata):
    return False


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({"year": {"gte": 2022}}, r"'gte': write '\$gte'"),
        ({"year": {"$regex": "hush"}}, r"'\$regex'"),
        ({"$nor": []}, r"'\$nor'"),
        ({"$gt": 1}, r"'\$gt'"),
        ({"year": {}}, "no operator"),
        ({"year": {1: "hush"}}, "must be a string"),
        ({"year": {"$in": "hush"}}, "a list"),
        ({"year": {"$any": "hush"}}, "a list"),
        ({"year": {"$between": ["hush"]}}, "low, high"),
        ({"year": {"$gt": None}}, "a number"),
        ({"year": {"$gt": ["hush"]}}, "a number"),
        ({"year": {"$like": 1}}, "a string"),
        ({"year": {"$exists": "hush"}}, "True or False"),
        ({"year": object()}, "object"),
        ({"$and": {"year": "hush"}}, "a list of filters"),
        ({"$or": [len]}, "as a whole"),
        ({1: "hush"}, "keys must be strings"),
        ("year = hush", "a dict"),
        ([{"year": "hush"}], "a dict"),
        (never_awaited, "async"),
    ],
)
def test_what_cannot_be_honoured_raises_on_every_path(alice, filter, message):
    calls = [
        lambda: alice.search([1], filter=filter),
        lambda: alice.search_mmr([1], filter=filter),
        lambda: alice.search_keywords("t", filter=filter),
        lambda: alice.search_hybrid("t", [1], filter=filter),
        lambda: alice.chunks(filter),
        lambda: alice.count(filter),
        lambda: alice.delete(filter=filter),
        lambda: alice.add(["u"], [[1]], replace=filter),
    ]
    for size in range(2):
        for call in calls:
            with pytest.raises((InvalidTypeError, InvalidValueError), match=message) as error:
                call()
            assert "hush" not in str(error.value)
        assert alice.count() == size
        alice.add(["t"], [[1]], [{"year": 2022}])


@pytest.mark.parametrize(
    "filter", [{}, {"$and": []}, {"$not": []}, {"$or": [{}, {"n": 1}]}, {"$not": {"$or": []}}]
)
def test_a_filter_that_tests_nothing_does_not_empty_a_vault(alice, filter):
    alice.add(["t"], [[1]])
    with pytest.raises(InvalidValueError, match=r"clear\(\)"):
        alice.delete(filter=filter)
    assert alice.count(filter) == 1
