"""Work out MACs on a second thread, while this one fetches, decrypts and indexes pages."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from operator import call
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(
    jobs: Iterable[tuple[Item, Callable[[], Result]]], at_once: int
) -> Iterator[tuple[Item, Result]]:
    """Each item with the result of its chore, in order. `jobs` is consumed on the calling thread.

    The other thread gets `at_once` chores at a time, and with 0 there is none. It helps only if a
    chore runs next to no Python: every wait for the interpreter's lock puts a thread to sleep.
    """
    jobs = iter(jobs)
    pending: deque[tuple[tuple[Item, ...], Future[list[Result]]]] = deque()
    if at_once:
        with ThreadPoolExecutor(1) as pool:
            while batch := list(islice(jobs, at_once)):
                items, chores = zip(*batch, strict=True)
                try:
                    pending.append((items, pool.submit(list, map(call, chores))))
                except RuntimeError:  # no thread starts once the interpreter has begun to exit
                    jobs = chain(batch, jobs)
                    break
                if len(pending) > 1:
                    items, future = pending.popleft()
                    yield from zip(items, future.result(), strict=True)
            for items, future in pending:
                yield from zip(items, future.result(), strict=True)
    for item, chore in jobs:
        yield item, chore()
