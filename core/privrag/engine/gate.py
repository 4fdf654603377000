"""Every operation on a knowledge base passes its gate, so it can be brought to a standstill.

A fork waits for a standstill: the child then inherits no held lock and no open SQLite connection.
"""

# Hooks run last to first before a fork. These two modules take a lock in theirs, which a thread
# inside a gate may need in order to finish, so they have to register theirs before this one does.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from privrag.engine.alarm import Alarm
from privrag.engine.locks import SharedLock
from privrag.errors import ClosedError, InvalidValueError
from privrag.storage.database import Database

_gates: "weakref.WeakSet[Gate]" = weakref.WeakSet()
_registry = threading.Lock()
_held_for_fork = ExitStack()


class Gate:
    def __init__(self) -> None:
        self.databases: list[Database] = []
        self.alarms: list[Alarm] = []
        self._lock = SharedLock()
        self._alone: int | None = None
        self._closed = False
        with _registry:
            _gates.add(self)

    def _refuse_reentry(self) -> None:
        if self._lock.shared_by_this_thread() or self._alone == threading.get_ident():
            raise InvalidValueError(
                "a filter function or progress callback must not call the knowledge base"
            )

    def __enter__(self) -> None:
        self._refuse_reentry()
        self._lock.share()
        if self._closed:
            self._lock.unshare()
            raise ClosedError("the knowledge base is closed")

    def __exit__(self, *exception: object) -> None:
        self._lock.unshare()

    @contextmanager
    def standstill(self) -> Iterator[None]:
        self._refuse_reentry()
        with self._lock.alone():
            if self._closed:
                raise ClosedError("the knowledge base is closed")
            self._alone = threading.get_ident()
            try:
                yield
            finally:
                self._alone = None

    def close(self) -> None:
        """Call this at a standstill, or before anyone else has the gate."""
        self._closed = True
        for alarm in self.alarms:
            alarm.cancel()
        while self.databases:
            self.databases.pop().close()


def _before_fork() -> None:
    _registry.acquire()
    for gate in list(_gates):
        if gate._alone != threading.get_ident():
            _held_for_fork.enter_context(gate._lock.alone())
        for database in gate.databases:
            database.before_fork()


def _after_fork_in_parent() -> None:
    _held_for_fork.close()
    _registry.release()


def _after_fork_in_child() -> None:
    gates = list(_gates)
    for gate in gates:
        for database in gate.databases:
            database.after_fork_in_child()
    _after_fork_in_parent()
    for gate in gates:
        gate._lock = SharedLock()  # a thread that is gone may have been half-way into the old one
        for alarm in () if gate._closed else gate.alarms:
            alarm.after_fork_in_child()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
