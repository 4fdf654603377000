"""BM25 over one vault, on a tantivy index that exists only in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from heapq import nlargest

import numpy as np

from privrag.search import words
from privrag.search.arrays import Mask, Rows
from privrag.search.postings import K1, Committed, Keys, Recent, Scores, Weights, rarity

_RECENT = 256
_FEW_ROWS = 2048
_QUERY_TERMS = 64
_QUERY_CODES = 64


def weigh(text: str, indexes: Sequence["Keywords"]) -> Weights:
    """Of a long query, only the weightiest terms count."""
    repeats = Counter(words.query_terms(text))
    matches = sum((index.matches(repeats) for index in indexes), np.zeros(len(repeats), np.int64))
    held = sum(index.held for index in indexes)
    terms = {
        term: repeats[term] * rarity(count, held)
        for term, count in zip(repeats, matches.tolist(), strict=True)
        if count
    }
    if len(terms) > _QUERY_TERMS:
        terms = {term: terms[term] for term in nlargest(_QUERY_TERMS, terms, terms.__getitem__)}
    characters = sum(index.characters for index in indexes)
    average = max(characters, 1) / max(sum(index.count for index in indexes), 1)
    ceiling = 2 * (K1 + 1) * sum(terms.values()) + 1
    return Weights(terms, average, words.codes(text)[:_QUERY_CODES], ceiling)


def _grown(array: Rows, size: int) -> Rows:
    if size <= len(array):
        return array
    return np.concatenate([array, np.full(size - len(array) + size // 8, -1)])


class Keywords:
    """A tantivy commit takes milliseconds, so the latest few changes wait beside the index.

    `put` and `remove` only take note: call `settle` before the next search.
    """

    def __init__(self, batches: Iterable[tuple[Rows, list[str]]], count: int) -> None:
        self.count = 0
        self.characters = 0
        self._next_key = self._characters_ever = 0
        self._key_of: Keys = np.empty(0, np.int64)
        self._row_of: Rows = np.empty(0, np.int64)
        """By key, like `_lengths`. -1 once the text is removed."""
        self._lengths: Rows = np.empty(0, np.int64)
        self._committed: Committed | None = None
        self._recent = Recent()
        self._waiting: dict[int, str] = {}
        self._gone: list[int] = []
        """Removed, but still in tantivy."""
        texts = (pair for batch in batches for pair in self._keyed(*batch))
        if count > _RECENT:
            self._committed = Committed(None, texts, count, np.empty(0, np.int64))
        else:
            self._waiting.update(texts)

    @property
    def held(self) -> int:
        return len(self._recent.texts) + (self._committed.held if self._committed else 0)

    @property
    def nbytes(self) -> int:
        """An estimate: tantivy does not report its size."""
        average = self._characters_ever // max(self._next_key, 1)
        committed = self._committed.held * (24 + average // 2) if self._committed else 0
        recent = self._recent.nbytes + len(self._recent.texts) * (128 + average)
        return committed + recent + self._key_of.nbytes + 2 * self._row_of.nbytes

    def _keyed(self, rows: Rows, texts: list[str]) -> Iterator[tuple[int, str]]:
        start, end = self._next_key, self._next_key + len(rows)
        self._key_of = _grown(self._key_of, int(rows.max(initial=0)) + 1)
        self._row_of, self._lengths = _grown(self._row_of, end), _grown(self._lengths, end)
        self._key_of[rows] = np.arange(start, end)
        self._row_of[start:end] = rows
        self._lengths[start:end] = lengths = list(map(len, texts))
        self._next_key = end
        self.count += len(rows)
        self.characters += sum(lengths)
        self._characters_ever += sum(lengths)
        return enumerate(texts, start)

    def put(self, rows: Rows, texts: list[str]) -> None:
        self._waiting.update(self._keyed(rows, texts))

    def remove(self, rows: Rows) -> None:
        keys = self._key_of[rows]
        self._row_of[keys] = -1
        self.count -= len(keys)
        self.characters -= int(self._lengths[keys].sum())
        recent = []
        for key in keys.tolist():
            if key in self._recent.texts:
                recent.append(key)
            elif self._waiting.pop(key, None) is None:
                self._gone.append(key)
        if recent:
            self._recent.remove(recent)

    def settle(self) -> None:
        if max(len(self._recent.texts) + len(self._waiting), len(self._gone)) > _RECENT:
            texts, gone = self._recent.texts | self._waiting, np.array(self._gone, np.int64)
            self._committed = Committed(self._committed, texts.items(), len(texts), gone)
            self._recent, self._waiting, self._gone = Recent(), {}, []
        elif self._waiting:
            self._recent.add(self._waiting)
            self._waiting = {}

    def renumbered(self, rows: Rows) -> "Keywords":
        """The same index, with `rows[i]` as row i. This one may still be read, but not changed."""
        self.settle()
        other = copy(self)
        other._recent, other._waiting, other._gone = self._recent.copy(), {}, list(self._gone)
        other._key_of, other._lengths = self._key_of[rows], self._lengths.copy()
        other._row_of = np.full(len(self._row_of), -1)
        other._row_of[other._key_of] = np.arange(len(rows))
        return other

    def matches(self, terms: Iterable[str]) -> Rows:
        """How many of the `held` texts have each term."""
        committed = self._committed.matches(terms) if self._committed else 0
        return self._recent.matches(terms) + np.array(committed, np.int64)

    def best(self, weights: Weights, k: int, mask: Mask | None) -> tuple[Rows, Scores]:
        """The best k rows that hold any of the terms, and their scores."""
        rows, scores = self._best_committed(weights, k, mask)
        if self._recent.texts:
            more, theirs = self._allowed(*self._recent.scores(weights, self._lengths), mask)
            rows, scores = np.concatenate([rows, more]), np.concatenate([scores, theirs])
        order = (-scores).argsort(kind="stable")[:k]
        return rows[order], scores[order]

    def _allowed(self, keys: Keys, scores: Scores, mask: Mask | None) -> tuple[Rows, Scores]:
        rows = self._row_of[keys]
        allowed = rows >= 0 if mask is None else (rows >= 0) & mask[rows]
        return rows[allowed], scores[allowed]

    def _best_committed(self, weights: Weights, k: int, mask: Mask | None) -> tuple[Rows, Scores]:
        """Hand tantivy the rows if they are few. Otherwise ask for more until k are allowed."""
        allowed = self.count if mask is None else int(np.count_nonzero(mask))
        if self._committed is None or not allowed:
            return np.empty(0, np.int64), np.empty(0)
        among, limit = None, k + min(len(self._gone), 4 + k // 8)
        if mask is not None and allowed <= min(_FEW_ROWS, self.count // 32):
            among = self._key_of[mask.nonzero()[0]]
        elif mask is not None:
            limit = (limit + k // 2 + 8) * self.count // allowed
        query = self._committed.query(weights, self.characters / self.count, among)
        while True:
            keys, scores = self._committed.best(query, limit)
            rows, scores = self._allowed(keys, scores, mask)
            if len(rows) >= k or len(keys) < limit:
                return rows, scores
            limit *= 8
