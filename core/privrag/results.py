"""What reads and searches return."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True)
class Hit:
    """A search result. `source` is "private", "public", or the name of a group or corpus."""

    id: str
    text: str
    metadata: dict[str, Any]
    score: float
    source: str


@dataclass(slots=True, eq=False)
class Chunk:
    """A stored chunk, with its vector as it was added, in float32."""

    id: str
    text: str
    metadata: dict[str, Any]
    vector: NDArray[np.float32]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Chunk):
            return NotImplemented
        same = (self.id, self.text, self.metadata) == (other.id, other.text, other.metadata)
        return same and np.array_equal(self.vector, other.vector)

    __hash__ = None  # type: ignore[assignment]


class GroupName(NamedTuple):
    """A group's name is unique among its owner's groups."""

    name: str
    owner: str
