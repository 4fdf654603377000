"""Tell an index's list of its own nodes from `node_ids` that a caller chose.

`as_retriever()` restricts every query to the ids that the index tracks. Over a store that keeps
text, those are only its image and index nodes, and never a public one, so the restriction would
hide nearly everything. The index store marks that list, and the vector store lets it pass.
"""

from collections.abc import Sequence
from typing import Any


class _First(str):
    """The first id that an index tracks. It knows the rest."""

    tracked: dict[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def mark(tracked: dict[str, str]) -> None:
    if tracked:
        key = next(iter(tracked))
        first = tracked[key] = _First(tracked[key])
        first.tracked = tracked


def chosen(node_ids: Sequence[str] | None) -> Sequence[str] | None:
    """The ids that a query is restricted to, if any. An index that tracks none sends []."""
    if not node_ids:
        return None
    first = next(iter(node_ids))
    whole = isinstance(first, _First) and node_ids == list(first.tracked.values())
    return None if whole else node_ids
