"""Input at a limit is taken. Past it, it is refused before it is expanded or copied."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest

from privrag import InvalidValueError, Key, limits

MEGABYTE = "x" * (1 << 20)


def nested(depth, wrap, value=1):
    return reduce(lambda inner, _: wrap(inner), range(depth), value)


def doubled():
    return nested(50, lambda inner: [inner, inner])


def cycle():
    value = []
    value += [value, value]
    return value


def with_metadata(make):
    return lambda vault: vault.add(["t"], [[1]], [make()])


def with_filter(make):
    return lambda vault: vault.search([1], filter=make())


PAST_A_LIMIT = {
    "dimension": lambda v: v.add(["t"], [[1] * (limits.DIMENSION + 1)]),
    "dimension, expanded": lambda v: v.add(["t"], np.broadcast_to(1.0, (1, 10**8))),
    "query dimension": lambda v: v.search(np.broadcast_to(1.0, 10**8)),
    "text": lambda v: v.add(["x" * limits.CHUNK_BYTES], [[1]]),
    "depth": with_metadata(lambda: nested(limits.METADATA_DEPTH + 1, lambda v: {"a": v})),
    "great depth": with_metadata(lambda: {"a": nested(5000, lambda v: [v])}),
    "depth in a key": with_metadata(lambda: {nested(100, lambda v: (v,)): 1}),
    "cycle": with_metadata(lambda: {"a": cycle()}),
    "doubled list": with_metadata(lambda: {"a": doubled()}),
    "repeated string": with_metadata(lambda: {"a": [MEGABYTE] * 500}),
    "repeated value": with_metadata(lambda: dict.fromkeys(map(str, range(500)), MEGABYTE)),
    "repeated number": with_metadata(lambda: {"a": [1 << (1 << 22)] * 300}),
    "broadcast array": with_metadata(lambda: {"a": np.broadcast_to(1, (10**4, 10**4))}),
    "hollow array": with_metadata(lambda: {"a": np.empty((10**7, 0))}),
    "entry": lambda v: v.area("a").put({"key": [MEGABYTE] * (1 + (limits.ENTRY_BYTES >> 20))}),
    "doubled entry": lambda v: v.area("a").put({"key": doubled()}),
    "filter depth": with_filter(
        lambda: nested(limits.FILTER_DEPTH, lambda f: {"$not": f}, {"a": 1})
    ),
    "operator depth": with_filter(lambda: {"a": nested(5000, lambda f: {"$not": f})}),
    "conditions": with_filter(lambda: {str(n): 1 for n in range(limits.FILTER_CONDITIONS + 1)}),
    "items of $any": with_filter(lambda: {"a": {"$any": [1] * limits.FILTER_CONDITIONS}}),
    "doubled filter": with_filter(lambda: nested(30, lambda f: {"$or": [f, f]}, {})),
    "doubled operand": with_filter(lambda: {"a": {"$eq": doubled()}}),
    "repeated operand": with_filter(lambda: {"$or": [{"a": [MEGABYTE]}] * 500}),
    "pattern": with_filter(lambda: {"a": {"$like": "%" * (limits.QUERY_LENGTH + 1)}}),
    "query": lambda v: v.search_keywords("x" * (limits.QUERY_LENGTH + 1)),
    "hybrid query": lambda v: v.search_hybrid("x" * (limits.QUERY_LENGTH + 1), [1]),
    "name": lambda v: v.area("x" * (limits.NAME_LENGTH + 1)),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_in_little_memory(alice, name):
    tracemalloc.start()
    try:
        with pytest.raises(InvalidValueError, match=r"(at most|1 to|larger than) \d+"):
            PAST_A_LIMIT[name](alice)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * limits.CHUNK_BYTES
    assert (alice.count(), alice.areas()) == (0, [])


def test_input_at_the_limits_is_taken(alice):
    vector = np.ones(limits.DIMENSION)
    text = "x" * (limits.CHUNK_BYTES - 1000)
    metadata = {"a": nested(limits.METADATA_DEPTH - 1, lambda v: (v,))}
    alice.add([text], [vector], [metadata])
    deep = nested(limits.FILTER_DEPTH - 1, lambda f: {"$and": [f]}, {"a": {"$eq": metadata["a"]}})
    wide = {str(n): {"$ne": 1} for n in range(limits.FILTER_CONDITIONS)}
    for filter in (deep, wide):
        (hit,) = alice.search(vector, filter=filter)
        assert (hit.text, hit.metadata) == (text, metadata)


def test_a_pattern_of_many_wildcards_does_not_backtrack(alice):
    alice.add(["t"], [[1]], [{"a": "a" * 5000}])
    assert alice.count({"a": {"$like": "%a" * 200 + "%b"}}) == 0
    assert alice.count({"a": {"$like": "%a" * 200 + "%"}}) == 1


def test_credentials_members_and_areas_are_counted(kb, alice, monkeypatch):
    group = alice.create_group("ward")
    for user in "abc":
        kb.create_vault(user, Key.generate())
    for limit, allowed, add in [
        ("CREDENTIALS", 3, lambda name: alice.add_credential(Key.generate(), name)),
        ("MEMBERS", 2, group.grant),
        ("AREAS", 2, lambda name: alice.area(name).put({"key": 1})),
    ]:
        monkeypatch.setattr(limits, limit, allowed)
        add("a"), add("b")
        with pytest.raises(InvalidValueError, match=f"at most {allowed}"):
            add("c")
