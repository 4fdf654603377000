"""LlamaIndex's metadata filters in the core's `$` dialect."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from llamaindex_privrag.nodes import DOCUMENT
from privrag import InvalidTypeError, InvalidValueError, limits

Where = dict[str, Any]

DOCUMENT_KEYS = ("doc_id", "document_id", "ref_doc_id")
"""Other stores put the source document's id under these keys, so filters in use name them."""

_JOINS = {FilterCondition.AND: "$and", FilterCondition.OR: "$or", FilterCondition.NOT: "$not"}
_COMPARISONS = {
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
}
_OTHERS = {
    FilterOperator.CONTAINS: "$contains",
    FilterOperator.ANY: "$any",
    FilterOperator.TEXT_MATCH: "$substring",
    FilterOperator.TEXT_MATCH_INSENSITIVE: "$isubstring",
}
_ON_LISTS = (FilterOperator.IN, FilterOperator.NIN, FilterOperator.ANY, FilterOperator.ALL)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def _readings(value: Any) -> list[Any]:
    """A filter cannot hold a date, so an ISO string also stands for the one it spells."""
    if not isinstance(value, str) or not _ISO_DATE.match(value):
        return [value]
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return [value]
    readings: list[str | date] = [value, moment]
    if moment.tzinfo is None:
        readings.append(moment.replace(tzinfo=UTC))
    return [*readings, moment.date()] if _ISO_DATE.fullmatch(value) else readings


def _test(key: str, operator: FilterOperator, value: Any) -> Where:
    """As in LlamaIndex's own evaluator, a value of None counts as missing and equals nothing."""
    match operator:
        case FilterOperator.EQ | FilterOperator.NE | FilterOperator.IN | FilterOperator.NIN:
            values = value if operator in _ON_LISTS else [value]
            wanted = [one for item in values if item is not None for one in _readings(item)]
            positive = operator in (FilterOperator.EQ, FilterOperator.IN)
            return {key: {"$in" if positive else "$nin": wanted}}
        case FilterOperator.IS_EMPTY:
            return {key: {"$empty": True}}
        case FilterOperator.ALL:
            return {key: {"$all": value} if value else {"$exists": True, "$ne": None}}
        case _ if operator in _COMPARISONS:
            tests = [{key: {_COMPARISONS[operator]: one}} for one in _readings(value)]
            return tests[0] if len(tests) == 1 else {"$or": tests}
        case _ if operator in _OTHERS:
            return {key: {_OTHERS[operator]: value}}
    raise InvalidValueError(f"the filter operator {operator.name} is not supported")


def _condition(filter: MetadataFilter) -> Where:
    key, operator, value = filter.key, FilterOperator(filter.operator), filter.value
    if key.startswith("$"):
        raise InvalidValueError("a filter's key cannot begin with $")
    if operator in _ON_LISTS and not isinstance(value, list):
        raise InvalidTypeError(f"{operator.name} takes a list, not {type(value).__name__}")
    own = _test(key, operator, value)
    if key not in DOCUMENT_KEYS:
        return own
    by_source = _test(DOCUMENT, operator, value)
    return {
        "$or": [
            {"$and": [{key: {"$exists": True}}, own]},
            {"$and": [{key: {"$exists": False}}, by_source]},
        ]
    }


def _group(filters: MetadataFilters, depth: int, seen: list[int]) -> Where:
    """`seen` counts the parts so far: groups that share parts can be vast, yet small in memory."""
    seen[0] += len(filters.filters)
    if seen[0] > limits.FILTER_CONDITIONS:
        raise InvalidValueError(
            f"a filter may have at most {limits.FILTER_CONDITIONS} conditions: use IN"
        )
    if depth > limits.FILTER_DEPTH:
        raise InvalidValueError(f"a filter may be nested at most {limits.FILTER_DEPTH} deep")
    parts = [
        _group(part, depth + 1, seen) if isinstance(part, MetadataFilters) else _condition(part)
        for part in filters.filters
    ]
    join = _JOINS[filters.condition or FilterCondition.AND]
    if len(parts) == 1 and join != "$not":
        return parts[0]
    return {join: parts} if parts else {}


def translate(
    filters: MetadataFilters | None,
    node_ids: Iterable[str] | None = None,
    doc_ids: Iterable[str] | None = None,
) -> Where | None:
    """One filter that asks for all three, or None if they ask for nothing."""
    parts = []
    if filters is not None:
        if not isinstance(filters, MetadataFilters):
            raise InvalidTypeError(f"filters must be MetadataFilters, not {type(filters).__name__}")
        if group := _group(filters, 1, [0]):
            parts.append(group)
    for what, key, ids in (("node_ids", "$id", node_ids), ("doc_ids", DOCUMENT, doc_ids)):
        if isinstance(ids, str):
            raise InvalidTypeError(f"{what} must be a list, not a single str")
        if ids is not None:
            parts.append({key: {"$in": list(ids)}})
    return {"$and": parts} if len(parts) > 1 else parts[0] if parts else None
