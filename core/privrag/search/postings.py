"""The two halves of a keyword index. Both know a text by a key that is never used twice."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import log
from typing import NamedTuple, TypeAlias

import numpy as np
import tantivy
from numpy.typing import NDArray
from tantivy import Occur, Query

from privrag.search import words
from privrag.search.arrays import Rows

Keys: TypeAlias = Rows
Scores: TypeAlias = NDArray[np.float64]

K1, _B = 1.2, 0.75  # tantivy's own
_TEXTS_PER_THREAD = 4096
_HEAP_BYTES = 48 << 20

_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("text", tokenizer_name="words")
    .add_integer_field("key", indexed=True, fast=True)
    .add_boolean_field("held", indexed=True)
    .build()
)


class Weights(NamedTuple):
    """A query, weighed over every index that it searches, so that their scores compare."""

    terms: dict[str, float]
    average_length: float
    codes: list[tuple[str, ...]]
    bonus: float
    """What holding one of the codes adds to a score: more than all of the terms can."""


def rarity(matches: int, total: int) -> float:
    return log(1 + (total - matches + 0.5) / (matches + 0.5))


def _damping(relative_length: Scores | float) -> Scores | float:
    return K1 * (1 - _B + _B * relative_length)


def _hashes(terms: Iterable[str]) -> Keys:
    return np.fromiter(map(hash, terms), np.int64)


def _term(term: str) -> Query:
    return Query.term_query(_SCHEMA, "text", term, "freq")


def _among(keys: Keys) -> Query:
    return Query.term_set_query(_SCHEMA, "key", keys.tolist())


class Recent:
    """A few texts, whose postings are three columns: a term's hash, a key, and the repeats."""

    def __init__(self) -> None:
        self.texts: dict[int, str] = {}
        self._postings = np.empty((3, 0), np.int64)

    @property
    def nbytes(self) -> int:
        return self._postings.nbytes

    def copy(self) -> "Recent":
        other = Recent()
        other.texts, other._postings = dict(self.texts), self._postings
        return other

    def add(self, texts: Mapping[int, str]) -> None:
        counts = [Counter(words.terms(text)) for text in texts.values()]
        new = np.empty((3, sum(map(len, counts))), np.int64)
        new[0] = _hashes([term for count in counts for term in count])
        new[1] = np.repeat(list(texts), list(map(len, counts)))
        new[2] = [repeats for count in counts for repeats in count.values()]
        postings = np.concatenate([self._postings, new], axis=1)
        self._postings = postings.take(postings[0].argsort(kind="stable"), axis=1)
        self.texts.update(texts)

    def remove(self, keys: Sequence[int]) -> None:
        self._postings = self._postings.compress(~np.isin(self._postings[1], keys), axis=1)
        for key in keys:
            del self.texts[key]

    def _find(self, terms: Iterable[str]) -> tuple[Rows, Rows]:
        """Where each term's postings start, and how many there are."""
        hashes, column = _hashes(terms), self._postings[0]
        starts = column.searchsorted(hashes)
        return starts, column.searchsorted(hashes, "right") - starts

    def matches(self, terms: Iterable[str]) -> Rows:
        return self._find(terms)[1]

    def _holders(self, code: tuple[str, ...]) -> list[int]:
        starts, counts = self._find(code)
        spans = zip(starts.tolist(), (starts + counts).tolist(), strict=True)
        keys = set.intersection(*[set(self._postings[1, a:b].tolist()) for a, b in spans])
        phrase = f" {' '.join(code)} "
        return [key for key in keys if phrase in f" {' '.join(words.terms(self.texts[key]))} "]

    def scores(self, weights: Weights, lengths: Rows) -> tuple[Keys, Scores]:
        """Every text that matches. `lengths` has each key's length."""
        starts, counts = self._find(weights.terms)
        places = (starts + counts - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
        _, keys, repeats = self._postings.take(places, axis=1)
        gains = np.array(list(weights.terms.values())).repeat(counts) * (K1 + 1) * repeats
        gains /= repeats + _damping(lengths[keys] / weights.average_length)
        first = next(iter(self.texts))
        totals = np.bincount(keys - first, gains, next(reversed(self.texts)) - first + 1)
        scores = totals.astype(np.float64, copy=False)
        for code in weights.codes:
            scores[[key - first for key in self._holders(code)]] += weights.bonus
        found = scores.nonzero()[0]
        return found + first, scores[found]


class Committed:
    """A tantivy index in memory, as of one commit. Later commits do not change this view."""

    def __init__(
        self, before: "Committed | None", texts: Iterable[tuple[int, str]], count: int, gone: Keys
    ) -> None:
        """What `before` holds, with `count` more texts and without the keys in `gone`."""
        if before:
            self._index: tantivy.Index = before._index
        else:
            self._index = tantivy.Index(_SCHEMA)
            self._index.register_tokenizer("words", words.ANALYZER)
            self._index.config_reader("manual")
        threads = min(1 + count // _TEXTS_PER_THREAD, os.cpu_count() or 1, 4)
        # A writer has threads, which a fork would lose, so none outlives this call.
        writer = self._index.writer(_HEAP_BYTES * threads, threads)
        try:
            if len(gone):
                writer.delete_documents_by_query(_among(gone))
            for key, text in texts:
                document = tantivy.Document()
                document.add_text("text", words.prepared(text))
                document.add_integer("key", key)
                document.add_boolean("held", True)
                writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()
        self._index.reload()
        self._searcher = self._index.searcher()
        self.held = self._searcher.doc_freq("held", True)
        """The texts behind tantivy's statistics, where deleted ones count until it merges."""

    def matches(self, terms: Iterable[str]) -> list[int]:
        return [self._searcher.doc_freq("text", term) for term in terms]

    def query(self, weights: Weights, average_length: float, among: Keys | None) -> Query:
        """tantivy goes by this index's own rarities and average length: swap in the shared ones."""
        scale = (1 + K1) / (1 + float(_damping(average_length / weights.average_length)))
        clauses = [
            Query.boost_query(_term(term), scale * weight / rarity(matches, self.held))
            for (term, weight), matches in zip(
                weights.terms.items(), self.matches(weights.terms), strict=True
            )
            if matches
        ]
        for code in weights.codes:
            phrase = Query.phrase_query(_SCHEMA, "text", [*code]) if code[1:] else _term(code[0])
            if self._searcher.search(phrase, 1, count=False).hits:
                clauses.append(Query.const_score_query(phrase, weights.bonus))
        query = Query.boolean_query([(Occur.Should, clause) for clause in clauses])
        if among is None:
            return query
        return query.and_must_match(Query.const_score_query(_among(among), 0))

    def best(self, query: Query, limit: int) -> tuple[Keys, Scores]:
        hits = self._searcher.search(query, min(limit, self.held + 1), count=False).hits
        keys = self._searcher.fast_field_values("key", [address for _, address in hits])
        return np.array(keys, np.int64), np.array([score for score, _ in hits], np.float64)
