"""Structured queries as filters in the `$` dialect."""

from datetime import UTC, date, datetime, time, timedelta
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
    Where only one side has a time zone, the other counts as UTC.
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
        tests = (_on_day if value["type"] == "date" else _at_time)(comparator, value[value["type"]])
    except (ValueError, OverflowError):
        raise InvalidValueError("the query holds a date that is not valid ISO 8601") from None
    tests[-1]["$like"] = "____-__-__%"  # not just any string that sorts after the date
    return {"$or": [{key: test} for test in tests]}


def _on_day(comparator: Comparator, text: str) -> list[dict[str, Any]]:
    """A test for each form that a date is stored in; the last is for strings."""

    def forms(day: date) -> list[object]:
        midnight = datetime.combine(day, time())
        return [day, midnight, midnight.replace(tzinfo=UTC), day.isoformat()]

    day = date.fromisoformat(text)
    return [
        {
            Comparator.EQ: {"$gte": start, "$lt": end},
            Comparator.GT: {"$gte": end},
            Comparator.GTE: {"$gte": start},
            Comparator.LT: {"$lt": start},
            Comparator.LTE: {"$lt": end},
        }[comparator]
        for start, end in zip(forms(day), forms(day + timedelta(1)), strict=True)
    ]


def _at_time(comparator: Comparator, text: str) -> list[dict[str, Any]]:
    moment = datetime.fromisoformat(text)
    aware = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return [{f"${comparator.value}": form} for form in (aware, aware.replace(tzinfo=None), text)]
