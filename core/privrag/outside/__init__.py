"""Another vector store as a `Corpus`, with privrag's own meaning of a filter and of nearness."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from privrag.errors import InvalidValueError, PrivRAGError, StorageError
from privrag.results import Chunk
from privrag.search.filters import Check, Condition, constant, value_of
from privrag.search.sources import Corpus

Clause = TypeVar("Clause")
"""A filter in the other store's language."""

_LENGTH_TOLERANCE = 0.01


class OutsideStore(Corpus, Generic[Clause]):
    """No two stores agree on missing keys, lists or mixed types, so none is trusted to filter.

    The store gets a clause that keeps at least what the filter keeps. The filter itself then runs
    here on the store's best candidates, on more and more of them until k pass or none are left.
    """

    most_candidates: float = 10_000
    """A filter that needs more than this many is refused."""

    @abstractmethod
    def candidates(self, vector: list[float], n: int, clause: Clause | None) -> list[Chunk]:
        """Its n best chunks that pass the clause, best first. Fewer only if there are no more."""

    @abstractmethod
    def ranks_by_cosine(self) -> bool:
        """False for Euclidean distance or inner product, which agree with it on unit vectors."""

    @abstractmethod
    def dimension(self) -> int | None:
        """The size of its vectors, if it has any. Asked only to explain a failure."""

    def clause(self, check: Check, negated: bool) -> Clause | None:
        """Keeps at least what passes the check, or what fails it if negated. None keeps all."""
        return None

    def join(self, operator: Literal["$and", "$or"], clauses: list[Clause]) -> Clause | None:
        """Two or more clauses in one."""
        return None

    def nearest(self, vector: list[float], k: int, filter: Condition | None) -> list[Chunk]:
        try:
            return self._nearest(vector, k, filter)
        except PrivRAGError:
            raise
        except Exception as error:  # its message may quote the filter's values or a password
            cause = type(error).__name__
        raise self._failure(cause, len(vector))

    def _nearest(self, vector: list[float], k: int, filter: Condition | None) -> list[Chunk]:
        if filter is not None and constant(filter) is False:
            return []
        clause = None if filter is None else self._clause(filter, negated=False)
        passes = None if filter is None else _evaluator(filter)
        n = k
        while True:
            chunks = self.candidates(vector, n, clause)
            self._check_metric(chunks)
            passed = list(chunks) if passes is None else [c for c in chunks if passes(c)]
            if len(passed) >= k or len(chunks) < n:
                return passed[:k]
            if n >= self.most_candidates:
                raise InvalidValueError(
                    f"{self.name} cannot apply this filter itself, and too few of its nearest {n} "
                    "chunks pass it: add a test for equality or a range of numbers"
                )
            n = int(min(8 * n, self.most_candidates))

    def _clause(self, condition: Condition, negated: bool) -> Clause | None:
        if isinstance(condition, Check):
            return self.clause(condition, negated)
        every = (condition.operator != "$or") != negated
        negated ^= condition.operator == "$not"
        parts = [self._clause(part, negated) for part in condition.parts]
        if not every and any(part is None for part in parts):
            return None
        return self.joined("$and" if every else "$or", parts)

    def joined(
        self, operator: Literal["$and", "$or"], parts: Iterable[Clause | None]
    ) -> Clause | None:
        """Any number of clauses in one, leaving out each None."""
        clauses = [part for part in parts if part is not None]
        return self.join(operator, clauses) if len(clauses) > 1 else next(iter(clauses), None)

    def _check_metric(self, chunks: list[Chunk]) -> None:
        if chunks and not self.ranks_by_cosine():
            lengths = np.linalg.norm([chunk.vector for chunk in chunks], axis=1)
            if abs(lengths - 1).max() > _LENGTH_TOLERANCE:
                raise InvalidValueError(
                    f"{self.name} does not rank by cosine, and its vectors are not of length 1, so "
                    "its best hits may not be the nearest: build it with the cosine metric"
                )

    def _failure(self, cause: str, asked: int) -> PrivRAGError:
        try:
            held = self.dimension()
        except Exception:
            held = None
        if held not in (None, asked):
            return InvalidValueError(
                f"the query vector has {asked} dimensions, but {self.name} holds vectors of "
                f"{held}: use one embedding model throughout"
            )
        return StorageError(f"{self.name} failed with {cause}: search it directly to see why")


def _evaluator(condition: Condition) -> Callable[[Chunk], bool]:
    if isinstance(condition, Check):
        key, check = condition.key, condition.checker()
        return lambda chunk: check(value_of(key, chunk.id, chunk.metadata))
    parts = [_evaluator(part) for part in condition.parts]
    if condition.operator == "$and":
        return lambda chunk: all(part(chunk) for part in parts)
    wanted = condition.operator == "$or"
    return lambda chunk: any(part(chunk) for part in parts) == wanted


def is_portable(value: Any) -> bool:
    """Whether every store takes this string or number as it is."""
    if isinstance(value, str):
        return value.isprintable()
    return type(value) in (int, float) and abs(value) < 2**53


def equal_values(check: Check) -> list[str | float] | None:
    """The strings and numbers that pass a "$in" check, with whole numbers as integers.

    None for any other check, or if another kind of value passes. See also `passing_booleans`.
    """
    if check.operator != "$in":
        return None
    values = [int(value) if isinstance(value, bool) else value for value in check.operand]
    if not all(map(is_portable, values)):
        return None
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]


def passing_booleans(check: Check) -> list[bool]:
    """Here True and False are also the numbers 1 and 0. In other stores they are not."""
    return list(filter(check.checker(), (False, True)))
