"""Run a chore later, on a thread that exists only while one is due."""

import threading
import time
import weakref
from collections.abc import Callable
from math import inf


class Alarm:
    """Calls a bound method, without keeping its object alive."""

    def __init__(self, chore: Callable[[], None]) -> None:
        self._chore = weakref.WeakMethod(chore)
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._due = inf
        self._ringing: set[int] = set()

    def ring_by(self, due: float) -> None:
        """Make sure that the chore runs no later than this `time.monotonic()`."""
        if due >= self._due:
            return
        with self._lock:
            if due < self._due:
                if self._timer:
                    self._timer.cancel()
                delay = min(due - time.monotonic(), threading.TIMEOUT_MAX)
                self._due, self._timer = due, threading.Timer(delay, self._ring)
                self._timer.daemon = True
                try:
                    self._timer.start()
                except RuntimeError:  # no thread to be had, as at exit: the next call tries again
                    self._due = inf

    def _ring(self) -> None:
        self._ringing.add(threading.get_ident())
        self._due = inf
        try:
            if chore := self._chore():
                chore()
        finally:
            self._ringing.discard(threading.get_ident())

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def after_fork_in_child(self) -> None:
        """The child has no timer, and no thread that was about to do the chore."""
        due = time.monotonic() if self._ringing else self._due
        self._due, self._timer, self._ringing = inf, None, set()
        self.ring_by(due)
