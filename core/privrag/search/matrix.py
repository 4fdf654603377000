"""Memory for a growing number of vectors."""

import mmap
from contextlib import suppress

import numpy as np

from privrag.search.arrays import Floats

_MAPPED_BYTES = 1 << 20
_HUGE_PAGE = 2 << 20


def _doubled(size: int) -> int:
    """In whole huge pages, or the kernel splits them up when it moves the mapping."""
    return -(-2 * size // _HUGE_PAGE) * _HUGE_PAGE


class Matrix:
    """`rows` has some to spare. A large matrix is mapped, so those cost no memory until used."""

    def __init__(self, count: int, dimension: int) -> None:
        self._dimension = dimension
        self._memory: mmap.mmap | None = None
        self._allocate(count)

    def _allocate(self, count: int) -> None:
        if (size := 4 * count * self._dimension) < _MAPPED_BYTES:
            self.rows: Floats = np.empty((count + count // 16, self._dimension), np.float32)
        else:
            self._view(mmap.mmap(-1, _doubled(size), mmap.MAP_PRIVATE))

    def _view(self, memory: mmap.mmap) -> None:
        if len(memory) > 4 * _HUGE_PAGE:  # then a partly used one wastes little
            with suppress(AttributeError, OSError):  # only some kernels have huge pages
                memory.madvise(mmap.MADV_HUGEPAGE)
        self._memory = memory
        count = len(memory) // (4 * self._dimension)
        self.rows = np.frombuffer(memory, np.float32, count * self._dimension).reshape(count, -1)

    def grow(self, count: int, used: int) -> None:
        """Make room for `count` rows, and keep the first `used`."""
        if memory := self._memory:
            del self.rows
            try:
                memory.resize(_doubled(4 * count * self._dimension))
                return
            except (BufferError, SystemError):  # a view is still held, or there is no mremap
                pass
            finally:
                self._view(memory)
        old = self.rows
        self._allocate(count)
        self.rows[:used] = old[:used]
