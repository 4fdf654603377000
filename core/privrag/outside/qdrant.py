"""A Qdrant collection."""

from typing import Any

import numpy as np
from qdrant_client import models

from privrag.errors import InvalidValueError
from privrag.outside import OutsideStore, equal_values, is_portable, passing_booleans
from privrag.results import Chunk
from privrag.search.filters import Check

_RANGES = ("$gt", "$gte", "$lt", "$lte")


class QdrantCorpus(OutsideStore[models.Filter]):
    def __init__(
        self,
        client: Any,
        collection: str,
        vector_name: str | None,
        distance: models.Distance,
        text_key: str,
        metadata_key: str | None,
    ) -> None:
        """The keys are the payload's. With no `metadata_key`, the payload is the metadata."""
        if distance == models.Distance.MANHATTAN:
            raise InvalidValueError("a Qdrant store with Manhattan distance cannot be included")
        self._client, self._collection = client, collection
        self._vector_name, self._distance = vector_name, distance
        self._text_key, self._metadata_key = text_key, metadata_key
        self.name = f"qdrant:{collection}"

    def candidates(self, vector: list[float], n: int, clause: models.Filter | None) -> list[Chunk]:
        found = self._client.query_points(
            self._collection,
            query=vector,
            using=self._vector_name,
            query_filter=clause,
            limit=n,
            with_vectors=True,
        )
        return list(map(self._chunk, found.points))

    def _chunk(self, point: Any) -> Chunk:
        vector, payload = point.vector, point.payload or {}
        if isinstance(vector, dict):
            vector = vector[self._vector_name or ""]
        metadata = payload if self._metadata_key is None else payload.get(self._metadata_key)
        text = payload.get(self._text_key) or ""
        return Chunk(str(point.id), text, metadata or {}, np.array(vector, "f"))

    def ranks_by_cosine(self) -> bool:
        return self._distance == models.Distance.COSINE

    def dimension(self) -> int | None:
        points, _ = self._client.scroll(self._collection, limit=1, with_vectors=True)
        return next((len(self._chunk(point).vector) for point in points), None)

    def clause(self, check: Check, negated: bool) -> models.Filter | None:
        if not (check.key.isidentifier() and check.key.isascii()):
            return None
        key = check.key if self._metadata_key is None else f"{self._metadata_key}.{check.key}"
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
