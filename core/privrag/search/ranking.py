"""Merge what the sources find into one list of hits. On a tie, the earlier source wins."""

from collections.abc import Callable, Iterable, Sequence
from math import sqrt
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from privrag.results import Hit
from privrag.search.arrays import Floats
from privrag.search.sources import Source

_Candidate: TypeAlias = tuple[float, Source, int]

_HYBRID_DEPTH = 64
_FEEDBACK_FROM = 3
_FEEDBACK_AMONG = 16
"""Among fewer candidates than this, being one of the best few says little."""


def _top(candidates: Iterable[_Candidate], k: int) -> list[_Candidate]:
    return sorted(candidates, key=itemgetter(0), reverse=True)[:k]


def _merged(
    sources: Sequence[Source], find: Callable[[Source], list[tuple[int, float]]], k: int
) -> list[_Candidate]:
    return _top([(score, source, row) for source in sources for row, score in find(source)], k)


def _nearest(sources: Sequence[Source], query: Floats, k: int, exact: bool) -> list[_Candidate]:
    return _merged(sources, lambda source: source.nearest(query, k, exact), k)


def _matching(sources: Sequence[Source], text: str, k: int) -> tuple[list[_Candidate], float]:
    """The best by BM25, and the bonus in their scores for each of the query's codes they hold."""
    from privrag.search import keywords  # tantivy is slow to import

    weights = keywords.weigh(text, [source.keywords() for source in sources])
    return _merged(sources, lambda source: source.matching(weights, k), k), weights.bonus


def _units(candidates: Sequence[tuple[Source, int]]) -> Floats:
    """The candidates' vectors, scaled to length 1."""
    owners, rows = zip(*candidates, strict=True)
    units = np.empty((len(rows), owners[0].vectors.dimension), np.float32)
    for source in set(owners):
        own = np.array([owner is source for owner in owners])
        units[own] = source.vectors.units(np.array(rows)[own])
    return units


def _cosine_hits(candidates: Iterable[_Candidate]) -> list[Hit]:
    """Rounding can carry a cosine just past 1 or -1."""
    return [
        source.hit(row, 1.0 if score > 1 else -1.0 if score < -1 else score)
        for score, source, row in candidates
    ]


def by_vector(sources: Sequence[Source], query: Floats, k: int, exact: bool) -> list[Hit]:
    return _cosine_hits(_nearest(sources, query, k, exact))


def by_keywords(sources: Sequence[Source], text: str, k: int) -> list[Hit]:
    return [source.hit(row, score) for score, source, row in _matching(sources, text, k)[0]]


def diverse(
    sources: Sequence[Source], query: Floats, k: int, fetch_k: int, relevance: float, exact: bool
) -> list[Hit]:
    """Maximal marginal relevance: each pick trades closeness to the query against repetition."""
    candidates = _nearest(sources, query, fetch_k, exact)
    if not candidates:
        return []
    units = _units([(source, row) for _, source, row in candidates])
    gains = relevance * np.array([score for score, _, _ in candidates])
    repetition = np.full(len(candidates), -1.0)
    picks = [0]
    while len(picks) < min(k, len(candidates)):
        gains[picks[-1]] = -np.inf
        repetition = np.maximum(repetition, units @ units[picks[-1]])
        picks.append(int((gains - (1 - relevance) * repetition).argmax()))
    return _cosine_hits([candidates[pick] for pick in picks])


def _standardised(values: NDArray[Any]) -> NDArray[np.float64]:
    """In standard deviations from the mean, but differences of mere rounding stay small."""
    offsets: NDArray[np.float64] = values.astype(np.float64) - values.sum() / len(values)
    return offsets / (sqrt(offsets @ offsets / len(values)) + 1e-4)


def hybrid(
    sources: Sequence[Source], text: str, query: Floats, k: int, alpha: float, exact: bool
) -> list[Hit]:
    """Mix the cosine and BM25, move the query towards the best few, and mix again.

    An embedding barely tells one code from the next, so chunks that hold the query's come first.
    """
    depth = max(_HYBRID_DEPTH, k)
    nearest = _nearest(sources, query, depth, exact) if alpha > 0 else []
    matching, bonus = _matching(sources, text, depth) if alpha < 1 else ([], 1.0)
    found = {(source, row): 0.0 for _, source, row in nearest}
    found |= {(source, row): score for score, source, row in matching}
    if not found:
        return []
    candidates = list(found)
    codes, bm25 = np.divmod(np.array(list(found.values())), bonus)
    mixed = by_words = (1 - alpha) * _standardised(bm25)
    if nearest:
        units = _units(candidates)
        mixed = by_words + alpha * _standardised(units @ query)
        if matching and len(candidates) > _FEEDBACK_AMONG:
            best = np.lexsort((-mixed, -codes))[:_FEEDBACK_FROM]
            moved = query + min(alpha, 1 - alpha) / len(best) * units[best].sum(axis=0)
            mixed = by_words + alpha * _standardised(units @ moved)
    scores = (codes + (1 + np.tanh(mixed / 2)) / 2) / (codes.max() + 1)
    order = np.lexsort((-mixed, -codes))[:k].tolist()
    return [candidates[i][0].hit(candidates[i][1], scores.item(i)) for i in order]
