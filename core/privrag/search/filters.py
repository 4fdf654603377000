"""The `$` dialect, parsed into a small tree: tests on one key, joined by and, or and not."""

import fnmatch
import glob
import inspect
import operator
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeAlias

from privrag import codec, limits
from privrag.errors import InvalidTypeError, InvalidValueError

ID = "$id"
"""In place of a metadata key, the chunk's id."""
MISSING: Any = object()

Predicate: TypeAlias = Callable[[dict[str, Any]], object]
Filter: TypeAlias = Mapping[str, Any] | Predicate

COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_ON_TEXT = ("$like", "$ilike", "$substring", "$isubstring")
_NEGATIONS = {"$ne": "$eq", "$neq": "$eq", "$nin": "$in", "$not_contains": "$contains"}
_OPERATORS = (
    *("$eq", "$in", "$between", "$exists", "$empty", "$contains", "$any", "$all", "$not"),
    *COMPARISONS,
    *_ON_TEXT,
    *_NEGATIONS,
)
_NO_ANSWER = "a filter function must return its answer: it cannot be async or give a generator"
_LISTS = (list, tuple, set, frozenset)


@dataclass(frozen=True, slots=True, repr=False)
class Check:
    """Never true of a missing value.

    `operator` is a comparison, a test on text, "$in", "$contains", "$exists" or "$filled".
    """

    key: str
    operator: str
    operand: Any = None

    def checker(self) -> Callable[[Any], bool]:
        check = self._check()

        def checked(value: Any) -> bool:
            try:
                return value is not MISSING and bool(check(value))
            except (TypeError, ValueError, ArithmeticError):  # incomparable values do not match
                return False

        return checked

    def _check(self) -> Callable[[Any], object]:
        operand = self.operand
        match self.operator:
            case "$in":
                return lambda value: any(value == item for item in operand)
            case "$exists":
                return lambda value: True
            case "$filled":
                return lambda value: value not in (None, "", [])
            case "$contains":
                return lambda value: operand in value
            case "$substring":
                return lambda value: isinstance(value, str) and operand in value
            case "$isubstring":
                return lambda value: operand.lower() in str.lower(value)
            case "$like":
                return _like(operand).match
            case "$ilike":
                return _like(operand, re.IGNORECASE).match
        return lambda value: COMPARISONS[self.operator](value, operand)


@dataclass(frozen=True, slots=True)
class Join:
    """With "$not", none of the parts may match."""

    operator: Literal["$and", "$or", "$not"]
    parts: tuple["Condition", ...]


Condition: TypeAlias = Check | Join


def _like(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """SQL's LIKE. Going through fnmatch keeps a pattern with many wildcards from backtracking."""
    wildcards = {"%": "*", "_": "?"}
    tokens = re.findall(r"\\.|.", pattern, re.DOTALL)
    shell = "".join(wildcards.get(token) or glob.escape(token[-1]) for token in tokens)
    return re.compile(fnmatch.translate(shell), flags)


def value_of(key: str, id_: str, metadata: dict[str, Any]) -> Any:
    """The key's value or MISSING. Failing the key itself, "a.b" looks for "b" inside "a"."""
    if key == ID:
        return id_
    value = metadata.get(key, MISSING)
    if value is MISSING and "." in key:
        value = metadata
        for part in key.split("."):
            value = value.get(part, MISSING) if isinstance(value, dict) else MISSING
    return value


def checks_in(condition: Condition) -> Iterator[Check]:
    if isinstance(condition, Check):
        yield condition
    else:
        for part in condition.parts:
            yield from checks_in(part)


def constant(condition: Condition) -> bool | None:
    """True or False if empty groups settle the condition whatever the chunk, else None."""
    if isinstance(condition, Check):
        return None
    parts = {constant(part) for part in condition.parts}
    deciding = condition.operator != "$and"
    if deciding in parts:
        return condition.operator == "$or"
    return None if None in parts else condition.operator != "$or"


def parse(filter: Filter | None) -> Condition | Predicate | None:
    if filter is None:
        return None
    if not callable(filter):
        return _Parser().filter(filter, 1)
    if inspect.iscoroutinefunction(filter):  # say so even if the vault is empty
        raise InvalidTypeError(_NO_ANSWER)
    return partial(_answer, filter)


def _answer(function: Predicate, metadata: dict[str, Any]) -> object:
    """A generator or coroutine is always true, and would make a delete take every chunk."""
    answer = function(metadata)
    if type(answer) is not bool and isinstance(answer, Iterator | Awaitable | AsyncIterator):
        if isinstance(answer, Coroutine):
            answer.close()
        raise InvalidTypeError(_NO_ANSWER)
    return answer


def _all(parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Join("$and", tuple(parts))


def _unknown(name: object, allowed: tuple[str, ...]) -> InvalidValueError:
    if not isinstance(name, str):
        return InvalidValueError(f"a filter operator must be a string, not {type(name).__name__}")
    if f"${name}" in allowed:
        return InvalidValueError(f"unknown filter operator {name!r}: write '${name}'")
    return InvalidValueError(
        f"unknown filter operator {name[:40]!r}: use one of {' '.join(allowed)}"
    )


class _Parser:
    def __init__(self) -> None:
        self._conditions = 0
        self._bytes = 0

    def _operand(self, value: Any) -> Any:
        """The value as metadata would give it back, so that the two compare."""
        self._bytes += codec.check_nesting(value)
        if self._bytes > limits.CHUNK_BYTES:
            raise InvalidValueError(
                f"a filter's values may take at most {limits.CHUNK_BYTES >> 20} MiB together"
            )
        return value if type(value) in codec.PLAIN else codec.unpack(codec.pack(value))

    def _count(self, depth: int, conditions: int = 1) -> None:
        self._conditions += conditions
        if depth > limits.FILTER_DEPTH:
            raise InvalidValueError(f"a filter may be nested at most {limits.FILTER_DEPTH} deep")
        if self._conditions > limits.FILTER_CONDITIONS:
            raise InvalidValueError(
                f"a filter may have at most {limits.FILTER_CONDITIONS} conditions: use $in"
            )

    def filter(self, filter: object, depth: int) -> Condition:
        if not isinstance(filter, Mapping):
            raise InvalidTypeError(
                f"a filter must be a dict or, as a whole, a function; not {type(filter).__name__}"
            )
        if not filter:
            self._count(depth)
        return _all([self._item(key, value, depth) for key, value in filter.items()])

    def _item(self, key: Any, value: Any, depth: int) -> Condition:
        if not isinstance(key, str):
            raise InvalidTypeError(f"a filter's keys must be strings, not {type(key).__name__}")
        if key == ID or not key.startswith("$"):
            return self._field(str.__str__(key), value, depth)
        joins: dict[str, Literal["$and", "$or", "$not"]]
        joins = {"$and": "$and", "$or": "$or", "$not": "$not"}
        if key not in joins:
            raise _unknown(key, (*joins, ID))
        self._count(depth)
        parts = [value] if key == "$not" and isinstance(value, Mapping) else value
        if not isinstance(parts, list | tuple):
            raise InvalidTypeError(f"{key} takes a list of filters")
        return Join(joins[key], tuple([self.filter(part, depth + 1) for part in parts]))

    def _field(self, key: str, value: Any, depth: int) -> Condition:
        if not isinstance(value, Mapping):
            self._count(depth)
            value = self._operand(value)
            return Check(key, "$in", list(value) if isinstance(value, _LISTS) else [value])
        if not value:
            raise InvalidValueError("a key in a filter has no operator: to match {}, use $eq")
        return _all([self._operator(key, name, operand, depth) for name, operand in value.items()])

    def _operator(self, key: str, name: str, operand: Any, depth: int) -> Condition:
        self._count(depth)
        if name not in _OPERATORS:
            raise _unknown(name, _OPERATORS)
        if name == "$not":
            return Join("$not", (self._field(key, operand, depth + 1),))
        positive = self._positive(key, name, self._operand(operand))
        return Join("$not", (positive,)) if name in _NEGATIONS else positive

    def _positive(self, key: str, name: str, operand: Any) -> Condition:
        def require(valid: bool, what: str) -> None:
            if not valid:
                raise InvalidTypeError(f"{name} takes {what}, not {type(operand).__name__}")

        match kind := _NEGATIONS.get(name, name):
            case "$eq":
                return Check(key, "$in", [operand])
            case "$in":
                require(isinstance(operand, _LISTS), "a list")
                return Check(key, "$in", list(operand))
            case "$between":
                require(isinstance(operand, list | tuple) and len(operand) == 2, "[low, high]")
                low, high = operand
                return _all([self._positive(key, "$gte", low), self._positive(key, "$lte", high)])
            case "$exists" | "$empty":
                require(isinstance(operand, bool), "True or False")
                test = Check(key, "$exists" if kind == "$exists" else "$filled")
                return test if operand == (kind == "$exists") else Join("$not", (test,))
            case "$any" | "$all":
                require(isinstance(operand, _LISTS), "a list")
                self._count(0, len(operand))
                tests = tuple([Check(key, "$contains", item) for item in operand])
                if kind == "$any":
                    return Join("$or", tests)
                return Join("$and", (Check(key, "$exists"), *tests))
            case _ if kind in COMPARISONS:
                ordered = int | float | Decimal | str | bytes | date | time | timedelta
                require(isinstance(operand, ordered), "a number, a string, a date or a time")
            case _ if kind in _ON_TEXT:
                require(isinstance(operand, str), "a string")
                if len(operand) > limits.QUERY_LENGTH:
                    raise InvalidValueError(
                        f"{name} takes at most {limits.QUERY_LENGTH} characters"
                    )
        return Check(key, kind, operand)
