"""langchain-qdrant's store."""

from typing import Any

import numpy as np
from qdrant_client import models

from privrag import Check, Chunk, InvalidValueError
from privrag.outside import OutsideStore, equal_values, is_portable, passing_booleans

_RANGES = ("$gt", "$gte", "$lt", "$lte")


class QdrantCorpus(OutsideStore[models.Filter]):
    def __init__(self, store: Any) -> None:
        if store.retrieval_mode == "sparse" or store.distance == models.Distance.MANHATTAN:
            raise InvalidValueError(
                "an included Qdrant store must have dense vectors, and rank them by cosine, "
                "inner product or Euclidean distance"
            )
        self._store = store
        self.name = f"qdrant:{store.collection_name}"

    def candidates(self, vector: list[float], n: int, clause: models.Filter | None) -> list[Chunk]:
        store = self._store
        found = store.client.query_points(
            store.collection_name,
            query=vector,
            using=store.vector_name,
            query_filter=clause,
            limit=n,
            with_vectors=True,
        )
        return list(map(self._chunk, found.points))

    def _chunk(self, point: Any) -> Chunk:
        store = self._store
        vector = point.vector[store.vector_name] if isinstance(point.vector, dict) else point.vector
        text = point.payload.get(store.content_payload_key) or ""
        metadata = point.payload.get(store.metadata_payload_key) or {}
        return Chunk(str(point.id), text, metadata, np.array(vector, "f"))

    def ranks_by_cosine(self) -> bool:
        return bool(self._store.distance == models.Distance.COSINE)

    def dimension(self) -> int | None:
        store = self._store
        points, _ = store.client.scroll(store.collection_name, limit=1, with_vectors=True)
        return next((len(self._chunk(point).vector) for point in points), None)

    def clause(self, check: Check, negated: bool) -> models.Filter | None:
        if not (check.key.isidentifier() and check.key.isascii()):
            return None
        key = f"{self._store.metadata_payload_key}.{check.key}"
        if not (tests := _tests(check)):
            return None
        matching = models.Filter(should=[models.FieldCondition(key=key, **test) for test in tests])
        if not negated:
            return matching
        # Qdrant matches a list by any of its items. Here a list equals no single value.
        no_list = models.IsEmptyCondition(is_empty=models.PayloadField(key=f"{key}[]"))
        return models.Filter(must_not=[models.Filter(must=[matching, no_list])])

    def join(self, operator: str, clauses: list[Any]) -> models.Filter:
        return models.Filter(must=clauses) if operator == "$and" else models.Filter(should=clauses)


def _tests(check: Check) -> list[dict[str, Any]]:
    """A single value passes the check if it passes any of these."""
    tests: list[dict[str, Any]]
    operand = check.operand
    if (values := equal_values(check)) is not None:
        strings = [value for value in values if isinstance(value, str)]
        tests = [{"range": models.Range(gte=v, lte=v)} for v in values if not isinstance(v, str)]
        tests += [{"match": models.MatchAny(any=strings)}] if strings else []
    elif check.operator in _RANGES and is_portable(operand) and not isinstance(operand, str):
        tests = [{"range": models.Range(**{check.operator[1:]: operand})}]
    else:
        return []
    return tests + [{"match": models.MatchValue(value=value)} for value in passing_booleans(check)]
