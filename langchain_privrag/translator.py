"""Structured queries as filters in the `$` dialect."""

from datetime import UTC, datetime, timedelta
from typing import Any

from langchain_core.structured_query import (
    Comparator,
    Comparison,
    Operation,
    Operator,
    StructuredQuery,
    Visitor,
)

from privrag import InvalidValueError

_NEGATIONS = {Comparator.NE: Comparator.EQ, Comparator.NIN: Comparator.IN}


class PrivRAGTranslator(Visitor):
    """Give it to `SelfQueryRetriever.from_llm` as `structured_query_translator=`.

    A date in a query matches metadata that holds a date, a datetime or an ISO 8601 string.
    Days, times without a zone and the times in strings count as UTC.
    """

    allowed_comparators = tuple(Comparator)
    allowed_operators = tuple(Operator)

    def visit_structured_query(
        self, structured_query: StructuredQuery
    ) -> tuple[str, dict[str, Any]]:
        filter = structured_query.filter
        return structured_query.query, {} if filter is None else {"filter": filter.accept(self)}

    def visit_operation(self, operation: Operation) -> dict[str, Any]:
        return {f"${operation.operator.value}": [part.accept(self) for part in operation.arguments]}

    def visit_comparison(self, comparison: Comparison) -> dict[str, Any]:
        return _compare(comparison.attribute, comparison.comparator, comparison.value)


def _is_moment(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") in ("date", "datetime")


def _compare(key: str, comparator: Comparator, value: Any) -> dict[str, Any]:
    if comparator in _NEGATIONS:
        return {"$not": _compare(key, _NEGATIONS[comparator], value)}
    if comparator == Comparator.IN:
        values = value if isinstance(value, list | tuple) else [value]
        if any(map(_is_moment, values)):
            return {"$or": [_compare(key, Comparator.EQ, item) for item in values]}
        return {key: {"$in": values}}
    if comparator in (Comparator.CONTAIN, Comparator.LIKE) and _is_moment(value):
        value = value[value["type"]]  # the parser takes any string shaped like a date for one
    if comparator == Comparator.CONTAIN:
        return {key: {"$contains": value}}
    if comparator == Comparator.LIKE:  # a model seldom writes the wildcards that it means
        return {key: {"$ilike" if "%" in str(value) else "$isubstring": str(value)}}
    if not _is_moment(value):
        return {key: {f"${comparator.value}": value}}
    try:
        spans = _spans(value["type"], value[value["type"]])
    except (ValueError, OverflowError):
        raise InvalidValueError("the query holds a date that is not valid ISO 8601") from None
    tests = [_within(comparator, start, end) for start, end in spans]
    tests[-1]["$like"] = "____-__-__%"  # not just any string that sorts after the date
    return {"$or": [{key: test} for test in tests]}


def _spans(kind: str, text: str) -> list[tuple[object, object]]:
    """Where the day or second starts and ends, in each form that it may be stored in.

    A stored date stands for its midnight. The last form is the string.
    """
    start = datetime.fromisoformat(text)
    if start.tzinfo:
        start = start.astimezone(UTC).replace(tzinfo=None)
    end = start + (timedelta(days=1) if kind == "date" else timedelta(seconds=1))

    def forms(moment: datetime) -> list[object]:
        first_day = (moment + timedelta(days=1, microseconds=-1)).date()
        string = moment.isoformat().removesuffix("T00:00:00")
        return [first_day, moment, moment.replace(tzinfo=UTC), string]

    return list(zip(forms(start), forms(end), strict=True))


def _within(comparator: Comparator, start: object, end: object) -> dict[str, Any]:
    return {
        Comparator.EQ: {"$gte": start, "$lt": end},
        Comparator.GT: {"$gte": end},
        Comparator.GTE: {"$gte": start},
        Comparator.LT: {"$lt": start},
        Comparator.LTE: {"$lt": end},
    }[comparator]
