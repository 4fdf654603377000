"""Metadata comes back as it went in, or is refused."""

from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from types import MappingProxyType
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privrag import InvalidTypeError

zones = st.sampled_from([None, UTC, timezone(-timedelta(hours=3, minutes=30))])
strings = st.text(st.characters(exclude_categories=()))
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.integers(-(2**200), 2**200), strings),
    *(st.floats(allow_nan=False), st.decimals(allow_nan=False), st.binary(), st.uuids()),
    *(st.dates(), st.datetimes(timezones=zones), st.times(timezones=zones), st.timedeltas()),
    st.just(Path("a/b.txt")),
)
values = st.recursive(
    scalars | st.sets(scalars, max_size=3) | st.frozensets(scalars, max_size=3),
    lambda inner: st.one_of(
        st.lists(inner),
        st.tuples(inner, inner),
        st.dictionaries(scalars | st.tuples(scalars), inner),
    ),
    max_leaves=8,
)


def typed(value):
    if isinstance(value, dict):
        return dict, [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [typed(item) for item in value]
    return type(value), value


@given(strings, st.dictionaries(strings, values, max_size=4))
def test_values_and_their_types_come_back(reused, text, metadata):
    reused.add([text], [[1]], [metadata], ["x"])
    for result in (*reused.get(["x"]), *reused.search([1])):
        assert (result.text, typed(result.metadata)) == (text, typed(metadata))


@given(values)
def test_a_value_equals_itself_in_a_filter(reused, value):
    reused.add(["t"], [[1]], [{"key": value}], ["x"])
    assert reused.count({"key": {"$eq": value}}) == 1
    assert reused.count({"key": {"$ne": value}}) == 0


@pytest.mark.parametrize(
    ("value", "back"),
    [
        (np.int8(-3), -3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.longdouble(0.5), 0.5),
        (np.array([0.5], np.longdouble), [0.5]),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (np.array([date(2024, 1, 2), None]), [date(2024, 1, 2), None]),
        (np.datetime64("2024-01-02"), date(2024, 1, 2)),
        (np.datetime64("2024-01-02T03:04", "ns"), datetime(2024, 1, 2, 3, 4)),
        (np.timedelta64(2, "h"), timedelta(hours=2)),
        (IntEnum("Level", "low").low, 1),
        (StrEnum("Colour", "red").red, "red"),
        (Enum("Day", {"first": date(2024, 1, 1)}).first, date(2024, 1, 1)),
        (OrderedDict(a=1), {"a": 1}),
        (MappingProxyType({"a": 1}), {"a": 1}),
        (namedtuple("Point", "x y")(1, 2), (1, 2)),
        (bytearray(b"a"), b"a"),
        (
            datetime(2024, 7, 1, 2, tzinfo=ZoneInfo("Europe/Paris")),
            datetime(2024, 7, 1, tzinfo=UTC),
        ),
    ],
)
def test_other_types_come_back_as_the_plain_one(reused, value, back):
    reused.add(["t"], [[1]], [{"key": value}], ["x"])
    assert typed(reused.get(["x"])[0].metadata["key"]) == typed(back)


class HashableDict(dict):
    __hash__ = object.__hash__


@pytest.mark.parametrize(
    "metadata",
    [
        *({"a": value} for value in (object(), len, 1j, np.clongdouble(1), range(3), iter([]))),
        {"a": msgpack.ExtType(1, b"x")},
        {msgpack.ExtType(99, b"x"): 1},
        {"a": np.array([None, msgpack.ExtType(99, b"x")], object)},
        {Enum("Kind", {"many": [1]}).many: 1},
        {"a": {HashableDict()}},
        {"a": {(HashableDict(),): 1}},
    ],
)
def test_what_would_not_come_back_is_refused(alice, metadata):
    with pytest.raises(InvalidTypeError, match=r"row 0.*cannot be stored"):
        alice.add(["t"], [[1]], [metadata])
    assert alice.chunks() == []


def test_callers_never_share_objects_with_the_vault(alice):
    metadata, vectors = {"tags": ["a"]}, np.ones((1, 2), np.float32)
    alice.add(["t"], vectors, [metadata])
    (hit,), (chunk,) = alice.search([1, 1], filter={"tags": {"$eq": ["a"]}}), alice.chunks()
    for tags in (metadata["tags"], hit.metadata["tags"], chunk.metadata["tags"]):
        tags.append("b")
    vectors[:] = chunk.vector[:] = 0
    (chunk,) = alice.chunks({"tags": {"$eq": ["a"]}})
    assert (chunk.metadata, chunk.vector.tolist()) == ({"tags": ["a"]}, [1, 1])
