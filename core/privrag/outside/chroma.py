"""A Chroma collection."""

from typing import Any, TypeAlias

import numpy as np

from privrag.outside import OutsideStore, equal_values, is_portable, passing_booleans
from privrag.results import Chunk
from privrag.search.filters import Check

Where: TypeAlias = dict[str, Any]

# Chroma cuts a fraction off the bound before it compares integers, so a strict one loses rows.
_OR_EQUAL = {"$gt": "$gte", "$gte": "$gte", "$lt": "$lte", "$lte": "$lte"}


class ChromaCorpus(OutsideStore[Where]):
    def __init__(self, collection: Any) -> None:
        self._collection = collection
        self.name = f"chroma:{collection.name}"

    def candidates(self, vector: list[float], n: int, clause: Where | None) -> list[Chunk]:
        fields = ["documents", "metadatas", "embeddings"]
        found = self._collection.query([vector], n_results=n, where=clause, include=fields)
        rows = zip(*(found[field][0] for field in ("ids", *fields)), strict=True)
        return [Chunk(id_, text or "", meta or {}, np.array(v, "f")) for id_, text, meta, v in rows]

    def ranks_by_cosine(self) -> bool:
        configuration = self._collection.configuration_json
        index = configuration.get("hnsw") or configuration.get("spann") or {}
        return bool(index.get("space") == "cosine")

    def dimension(self) -> int | None:
        vectors = self._collection.get(limit=1, include=["embeddings"])["embeddings"]
        return next(map(len, vectors), None)

    def clause(self, check: Check, negated: bool) -> Where | None:
        key, operator, operand = check.key, check.operator, check.operand
        if not key or not is_portable(key) or key.startswith(("$", "#", "chroma:")):
            return None
        if (values := equal_values(check)) is not None:
            kinds = (str, int) if negated else (str, int, float)
            lists: list[Any] = [[value for value in values if type(value) is k] for k in kinds]
            lists.append(passing_booleans(check))
            tests = [{key: {"$nin" if negated else "$in": items}} for items in lists if items]
            return self.joined("$and" if negated else "$or", tests)
        if negated or operator not in _OR_EQUAL or isinstance(operand, str):
            return None
        if not is_portable(operand):
            return None
        test = {key: {operator if type(operand) is int else _OR_EQUAL[operator]: operand}}
        return self.joined("$or", [test, *({key: value} for value in passing_booleans(check))])

    def join(self, operator: str, clauses: list[Where]) -> Where:
        return {operator: clauses}
