"""Work out MACs on a second thread, while this one fetches, decrypts and indexes pages."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from operator import call
from typing import TypeVar

Item = TypeVar("Item")


def ahead(jobs: Iterable[tuple[Item, Callable[[], None]]], at_once: int) -> Iterator[Item]:
    """Each item in order, once its chore is done. `jobs` is consumed on the calling thread.

    The other thread gets `at_once` chores at a time, and with 0 there is none. It helps only if a
    chore runs next to no Python: every wait for the interpreter's lock puts a thread to sleep.
    """
    jobs = iter(jobs)
    pending: deque[tuple[tuple[Item, ...], Future[list[None]]]] = deque()

    def oldest() -> tuple[Item, ...]:
        items, future = pending.popleft()
        future.result()
        return items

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
                    yield from oldest()
            while pending:
                yield from oldest()
    for item, chore in jobs:
        chore()
        yield item
