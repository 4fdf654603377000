from datetime import UTC, date, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from llama_index.core.vector_stores import MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

from privrag import PrivRAGError, limits
from tests.support.llamaindex import ask, group, node, where
from tests.support.llamaindex_filters import METADATAS, trees

MODES = ("default", "mmr", "sparse", "text_search", "hybrid")


def expected(filters, metadata):
    """LlamaIndex's verdict. It has none on nested groups, or on values that do not compare."""
    if isinstance(filters, MetadataFilters):
        verdicts = [expected(part, metadata) for part in filters.filters]
        stand_ins = [where("x", "==" if verdict else "!=", 1) for verdict in verdicts]
        flat = group(*stand_ins, condition=filters.condition)
        return build_metadata_filter_fn(lambda _: {"x": 1}, flat)("")
    try:
        return build_metadata_filter_fn(lambda _: metadata, group(filters))("")
    except TypeError:
        if filters.operator in ("any", "all") and len(filters.value) > 1:
            singly = [expected(where(filters.key, "contains", v), metadata) for v in filters.value]
            return (any if filters.operator == "any" else all)(singly)
        return False


def test_every_path_agrees_with_llamaindex(store):
    nodes = [node(str(row), text="word", **metadata) for row, metadata in enumerate(METADATAS)]
    store.add(nodes)

    @settings(max_examples=300, suppress_health_check=list(HealthCheck))
    @given(trees, st.sampled_from([*MODES, "delete"]))
    def check(filters, path):
        passing = {one.id_ for one in nodes if expected(filters, one.metadata)}
        assert {one.id_ for one in store.get_nodes(filters=filters)} == passing
        if path != "delete":
            assert set(ask(store, filters=filters, mode=path, query_str="word").ids) == passing
            return
        store.delete_nodes([one.id_ for one in nodes], filters)
        left = {one.id_ for one in store.get_nodes()}
        store.add(nodes)
        assert left == {one.id_ for one in nodes} - passing

    check()


def matching(store, *filters, condition="and"):
    return sorted(ask(store, filters=group(*filters, condition=condition)).ids)


@pytest.mark.parametrize("mode", MODES)
def test_the_filter_comes_before_the_ranking(kb, store, mode):
    store.add([node(str(row), [1, row / 1000, 0], "word", keep=0) for row in range(50)])
    kb.public.add(["word"] * 50, [[1, 0, 0]] * 50)
    store.add([node("far", [-1, 0, 0], "one word among very many others", keep=1)])
    filters = group(where("keep", "==", 1))
    assert ask(store, k=1, filters=filters, mode=mode, query_str="word").ids == ["far"]


def test_nesting_and_missing_keys(store):
    store.add([node("ab", a=1, b=1), node("a", a=1), node("c", c=1), node("none")])
    both = group(where("a", "==", 1), where("b", "==", 1))
    assert matching(store, both, where("c", "==", 1), condition="or") == ["ab", "c"]
    assert matching(store, both, where("c", "==", 1), condition="not") == ["a", "none"]
    assert matching(store, where("a", "!=", 1)) == ["c", "none"]


@pytest.mark.parametrize("name", ["doc_id", "document_id", "ref_doc_id"])
def test_a_users_document_key_decides_and_the_source_stands_in(store, name):
    store.add([node("own", doc="d", **{name: "mine"}), node("plain", doc="d"), node("none")])
    assert matching(store, where(name, "==", "mine")) == ["own"]
    assert matching(store, where(name, "==", "d")) == ["plain"]
    assert matching(store, where(name, "!=", "d")) == ["none", "own"]


def test_an_iso_string_compares_with_dates(store):
    for year in (2023, 2025):
        values = [date(year, 1, 1), datetime(year, 1, 1), datetime(year, 1, 1, tzinfo=UTC)]
        values.append(f"{year}-01-01")
        store.add([node(f"{year}/{row}", on=value) for row, value in enumerate(values)])
    late = [f"2025/{row}" for row in range(4)]
    assert matching(store, where("on", ">=", "2024-06-01")) == late
    assert matching(store, where("on", "==", "2025-01-01")) == late
    assert matching(store, where("on", "nin", ["2023-01-01", "2023-13-45"])) == late


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        (where("x", "in", "SECRET"), "IN takes a list"),
        (where("x", "all", None), "ALL takes a list"),
        (where("x", ">", ["SECRET"]), "takes a number"),
        (where("x", "text_match", 1), "takes a string"),
        (where("$id", "==", "SECRET"), r"begin with \$"),
    ],
)
def test_what_cannot_be_honoured_raises(store, filter, message):
    with pytest.raises(PrivRAGError, match=message) as error:
        matching(store, filter)
    assert "SECRET" not in str(error.value)


def test_a_filter_past_the_limits_is_refused(store):
    deep = wide = group(where("x", "==", 1))
    for _ in range(limits.FILTER_DEPTH):
        deep = group(deep)
    for _ in range(25):
        wide = group(wide, wide, wide)
    for filters, message in ((deep, "nested at most"), (wide, "conditions")):
        with pytest.raises(PrivRAGError, match=message):
            ask(store, filters=filters)
