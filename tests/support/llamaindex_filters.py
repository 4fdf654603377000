"""Random LlamaIndex filters, and metadata of every type for them to meet."""

from hypothesis import strategies as st
from llama_index.core.vector_stores import FilterOperator, MetadataFilters

from tests.support.llamaindex import group, where

NUMBERS = [0, 1, 2, 1.5]
WORDS = ["", "a", "ab", "AB", "b", "1", "%"]
VALUES = [None, True, *NUMBERS, *WORDS, [], ["a"], ["a", "b"], [1, 2], {"a": 1}]
METADATAS = [{}, *({"x": value} for value in VALUES)]
METADATAS += [{"x": x, "y": y} for x, y in zip(VALUES, reversed(VALUES), strict=True)]

words, numbers = st.sampled_from(WORDS), st.sampled_from(NUMBERS)
lists = st.lists(words, max_size=3) | st.lists(st.integers(0, 2), max_size=3)
OPERANDS = dict.fromkeys(FilterOperator, words | numbers)
OPERANDS |= dict.fromkeys(["==", "!=", "contains", "is_empty"], words | numbers | lists | st.none())
OPERANDS |= dict.fromkeys(["in", "nin", "any", "all"], lists)
OPERANDS |= dict.fromkeys(["text_match", "text_match_insensitive"], words)


def groups_of(parts):
    conditions = st.sampled_from(["and", "or", "not", None])
    return st.builds(MetadataFilters, filters=st.lists(parts, max_size=3), condition=conditions)


tests = st.one_of(
    st.builds(where, st.sampled_from("xy"), st.just(operator), operands)
    for operator, operands in OPERANDS.items()
)
trees = tests.map(group) | groups_of(st.recursive(tests, groups_of, max_leaves=4))
