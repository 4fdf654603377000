"""Merge what the sources find into one list of hits. On a tie, the earlier source wins."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from privrag.results import Hit
from privrag.search.shortlist import Floats
from privrag.search.sources import Source

_Candidate: TypeAlias = tuple[float, Source, int]

_HYBRID_DEPTH = 40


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
    units = np.concatenate([s.vectors.units(slice(row, row + 1)) for _, s, row in candidates])
    gains = relevance * np.array([score for score, _, _ in candidates])
    repetition = np.full(len(candidates), -1.0)
    picks = [0]
    while len(picks) < min(k, len(candidates)):
        gains[picks[-1]] = -np.inf
        repetition = np.maximum(repetition, units @ units[picks[-1]])
        picks.append(int((gains - (1 - relevance) * repetition).argmax()))
    return _cosine_hits([candidates[pick] for pick in picks])


def hybrid(
    sources: Sequence[Source], text: str, query: Floats, k: int, alpha: float, exact: bool
) -> list[Hit]:
    """Mix the cosine and BM25, each scaled so that the best candidate has 1.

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
    mixed = (1 - alpha) * bm25 / (bm25.max() or 1)
    if nearest:
        rows = np.array([row for _, row in candidates], np.int64)
        cosines = np.empty(len(rows))
        for source in sources:
            own = np.array([owner is source for owner, _ in candidates])
            cosines[own] = source.vectors.scores(query, rows[own])
        low, high = cosines.min(), cosines.max()
        mixed += alpha * ((cosines - low) / (high - low) if high > low else 1)
    scores = np.minimum((codes + mixed) / (codes.max() + 1), 1)
    order = np.lexsort((-codes, -scores))[:k].tolist()
    return [candidates[i][0].hit(candidates[i][1], scores.item(i)) for i in order]
