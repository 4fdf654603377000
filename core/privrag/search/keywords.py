"""BM25 over one vault, on a tantivy index that exists only in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import log

import numpy as np
import tantivy

from privrag.search import words
from privrag.search.shortlist import Floats, Mask, Rows

_K1, _B = 1.2, 0.75  # tantivy's own
_RECENT = 256
_FEW_ROWS = 2048

_SCHEMA = (
    tantivy.SchemaBuilder()
    .add_text_field("text", tokenizer_name="words", index_option="freq")
    .add_integer_field("row", indexed=True, fast=True)
    .build()
)


def _rarity(matches: int, total: int) -> float:
    return log(1 + (max(total - matches, 0) + 0.5) / (matches + 0.5))


def weights(text: str, indexes: Sequence["Keywords"]) -> dict[str, float]:
    """Weigh the query's terms over all of the indexes, so that their scores compare."""
    total = sum(index.count for index in indexes)
    return {
        term: repeats * _rarity(sum(index.matches(term) for index in indexes), total)
        for term, repeats in Counter(words.terms(text)).items()
    }


class Keywords:
    """A tantivy commit takes milliseconds, so the latest few changes wait beside the index."""

    def __init__(self, texts: Iterable[tuple[int, str]]) -> None:
        self._index: tantivy.Index | None = None
        self._searcher: tantivy.Searcher | None = None
        self._lengths: dict[int, int] = {}
        self._characters = 0
        self._recent: dict[int, str] = {}
        self._postings: dict[str, dict[int, int]] = {}
        self._stale: set[int] = set()
        self.put(texts)

    @property
    def count(self) -> int:
        return len(self._lengths)

    @property
    def nbytes(self) -> int:
        """An estimate: tantivy does not report its size."""
        return self._characters // 2 + 100 * self.count + 400 * len(self._postings)

    def put(self, texts: Iterable[tuple[int, str]]) -> None:
        new = dict(texts)
        for row, text in new.items():
            self._lengths[row] = len(text)
            self._characters += len(text)
        self._recent |= new
        if len(self._recent) + len(self._stale) > _RECENT:
            self._commit()
            return
        for row, text in new.items():
            for term, repeats in Counter(words.terms(text)).items():
                self._postings.setdefault(term, {})[row] = repeats

    def remove(self, rows: Rows) -> None:
        for row in rows.tolist():
            self._characters -= self._lengths.pop(row)
            if row not in self._recent:
                self._stale.add(row)
                continue
            for term in set(words.terms(self._recent.pop(row))):
                del self._postings[term][row]
                if not self._postings[term]:
                    del self._postings[term]
        if len(self._stale) > _RECENT:
            self._commit()

    def _commit(self) -> None:
        if self._index is None:
            self._index = tantivy.Index(_SCHEMA)
            self._index.register_tokenizer("words", words.ANALYZER)
            self._index.config_reader("manual")
        # A writer has threads, which a fork would lose, so none outlives this call.
        writer = self._index.writer(heap_size=64 << 20, num_threads=1)
        for row in self._stale:
            writer.delete_documents_by_term("row", row)
        for row, text in self._recent.items():
            document = tantivy.Document()
            document.add_text("text", words.prepared(text))
            document.add_integer("row", row)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()
        self._searcher = self._index.searcher()
        self._recent, self._postings, self._stale = {}, {}, set()

    def matches(self, term: str) -> int:
        committed = self._searcher.doc_freq("text", term) if self._searcher else 0
        return committed + len(self._postings.get(term, ()))

    def best(self, weights: Mapping[str, float], k: int, mask: Mask | None) -> tuple[Rows, Floats]:
        """The best k rows that hold any of the terms, and their scores."""
        scores = self._score_committed(weights, k, mask)
        average = max(self._characters, 1) / max(self.count, 1)
        for term, weight in weights.items():
            for row, repeats in self._postings.get(term, {}).items():
                if mask is None or mask[row]:
                    damping = _K1 * (1 - _B + _B * self._lengths[row] / average)
                    gain = weight * (_K1 + 1) * repeats / (repeats + damping)
                    scores[row] = scores.get(row, 0) + gain
        rows = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
        return np.array(rows, np.int64), np.array([scores[row] for row in rows], np.float32)

    def _score_committed(
        self, weights: Mapping[str, float], k: int, mask: Mask | None
    ) -> dict[int, float]:
        searcher = self._searcher
        if searcher is None:
            return {}
        clauses = []
        for term, weight in weights.items():
            if matches := searcher.doc_freq("text", term):
                # tantivy weighs a term by this index alone: swap that for the shared weight.
                boost = weight / _rarity(matches, searcher.num_docs)
                query = tantivy.Query.term_query(_SCHEMA, "text", term, "freq")
                clauses.append((tantivy.Occur.Should, tantivy.Query.boost_query(query, boost)))
        query = tantivy.Query.boolean_query(clauses)
        limit = k + len(self._stale)
        if mask is not None:
            allowed = np.flatnonzero(mask)
            if len(allowed) <= min(_FEW_ROWS, len(mask) // 32):
                among = tantivy.Query.term_set_query(_SCHEMA, "row", allowed.tolist())
                query = query.and_must_match(tantivy.Query.const_score_query(among, 0))
            else:
                limit += 2 * k * len(mask) // len(allowed)
        while True:
            hits = searcher.search(query, min(limit, searcher.num_docs + 1), count=False).hits
            rows = searcher.fast_field_values("row", [address for _, address in hits])
            scores = {
                row: score
                for row, (score, _) in zip(rows, hits, strict=True)
                if isinstance(row, int) and row not in self._stale and (mask is None or mask[row])
            }
            if len(scores) >= k or len(hits) < limit:
                return scores
            limit *= 8
