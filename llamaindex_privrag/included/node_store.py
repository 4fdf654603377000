"""Another store's rows, read as the nodes that LlamaIndex wrote there."""

from dataclasses import replace
from datetime import date
from typing import Any, Literal

from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.vector_stores.utils import metadata_dict_to_node

from llamaindex_privrag.filters import DOCUMENT_KEYS
from llamaindex_privrag.nodes import DOCUMENT, to_chunk
from privrag import Check, Chunk, Condition, Join
from privrag.outside import OutsideStore

_NODE = "_node_content"
_OVERWRITTEN = (*DOCUMENT_KEYS, _NODE, "_node_type")
"""Keys whose value in a row is LlamaIndex's, whatever the node's own metadata says."""
_NEVER = Join("$or", ())


def _node(row: Chunk) -> BaseNode:
    if _NODE not in row.metadata:
        return TextNode(id_=row.id, text=row.text, metadata=row.metadata)
    return metadata_dict_to_node(row.metadata, row.text or None)


def _without_dates(condition: Condition) -> Condition:
    """These stores hold dates as strings, so only the string reading of a value can match."""
    if isinstance(condition, Join):
        parts = [_without_dates(part) for part in condition.parts]
        kept = [part for part in parts if condition.operator == "$and" or part is not _NEVER]
        return Join(condition.operator, tuple(kept))
    if condition.operator == "$in":
        return replace(condition, operand=[v for v in condition.operand if not isinstance(v, date)])
    return _NEVER if isinstance(condition.operand, date) else condition


class NodeStore(OutsideStore[Any]):
    """`rows` holds a copy of each node's metadata to filter on, and the whole node as JSON."""

    def __init__(self, rows: OutsideStore[Any], *, none_is_blank: bool = False) -> None:
        """With `none_is_blank`, the copy has "" where the node has None."""
        self._rows = rows
        self._none_is_blank = none_is_blank
        self.name = rows.name

    def nearest(self, vector: list[float], k: int, filter: Condition | None) -> list[Chunk]:
        return super().nearest(vector, k, filter and _without_dates(filter))

    def candidates(self, vector: list[float], n: int, clause: Any) -> list[Chunk]:
        chunks = []
        for row in self._rows.candidates(vector, n, clause):
            node = _node(row)
            chunks.append(Chunk(node.id_, *to_chunk(node), row.vector))
        return chunks

    def clause(self, check: Check, negated: bool) -> Any:
        if check.key in _OVERWRITTEN:
            return None
        passes = check.checker()
        if check.key == DOCUMENT:  # a row says "None" for a node with no source
            if negated and passes("None"):
                return None
            check = replace(check, key="ref_doc_id")
        elif self._none_is_blank and negated and passes(""):
            return None
        return self._rows.clause(check, negated)

    def join(self, operator: Literal["$and", "$or"], clauses: list[Any]) -> Any:
        return self._rows.join(operator, clauses)

    def ranks_by_cosine(self) -> bool:
        return self._rows.ranks_by_cosine()

    def dimension(self) -> int | None:
        return self._rows.dimension()
