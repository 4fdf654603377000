"""Check and decrypt pages on a second thread, while this one fetches and indexes them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, starmap
from typing import Any, TypeVar

Result = TypeVar("Result")
_AT_ONCE = 3


def ahead(function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    """`starmap`, with only a few results waiting. `jobs` is consumed on the calling thread."""
    jobs = iter(jobs)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(1) as pool:
        while batch := list(islice(jobs, _AT_ONCE)):
            try:
                pending.append(pool.submit(list, starmap(function, batch)))
            except RuntimeError:  # no thread starts once the interpreter has begun to exit
                jobs = chain(batch, jobs)
                break
            if len(pending) > 1:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
    yield from starmap(function, jobs)
