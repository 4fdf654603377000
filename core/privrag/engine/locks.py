"""Two locks that the standard library lacks. Neither lets a busy thread starve the others."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class FairLock:
    """The next thread waits holding the turnstile, so the current holder cannot cut back in."""

    __slots__ = ("_lock", "_turnstile")

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._turnstile:
            self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


class SharedLock:
    """Many threads in shared mode, or one alone. A thread that shares it may also take it alone."""

    __slots__ = ("_left", "_sharers", "_turnstile")

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._left: threading.Event | None = None
        self._sharers: set[int] = set()

    def shared_by_this_thread(self) -> bool:
        return threading.get_ident() in self._sharers

    def share(self) -> None:
        with self._turnstile:
            self._sharers.add(threading.get_ident())

    def unshare(self) -> None:
        self._sharers.discard(threading.get_ident())
        if left := self._left:
            left.set()

    def __enter__(self) -> None:
        self.share()

    def __exit__(self, *exception: object) -> None:
        self.unshare()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._turnstile:
            me = {threading.get_ident()}
            if not self._sharers <= me:
                self._left = left = threading.Event()
                while not self._sharers <= me:
                    left.wait()
                    left.clear()
                self._left = None
            yield
