"""Which vaults stay decrypted: the most recently used, within a budget and an idle time."""

import threading
import time
from collections import OrderedDict
from contextlib import suppress
from weakref import WeakSet, WeakValueDictionary

from privrag.engine.alarm import Alarm
from privrag.engine.directory import GROUP, PUBLIC
from privrag.engine.state import State
from privrag.engine.store import Store
from privrag.errors import ClosedError, PrivRAGError


class Cache:
    """The public corpus is outside the budget. So is the excess of one vault larger than it."""

    def __init__(self, store: Store, budget: int, idle_seconds: float) -> None:
        self.store = store
        self.nbytes = 0
        self._budget = budget
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._states: WeakValueDictionary[bytes, State] = WeakValueDictionary()
        self._groups: WeakSet[State] = WeakSet()
        self._kept: OrderedDict[State, tuple[int, float]] = OrderedDict()
        """Size and time of last use, oldest first. Beyond these, only handles keep a state."""
        self._alarm = Alarm(self._expire)
        store.gate.alarms.append(self._alarm)

    def state(self, subject: bytes) -> State:
        with self._lock:
            state = self._states.get(subject)
            if state is None:
                self._states[subject] = state = State(self.store, subject)
                if subject[:1] == GROUP:
                    self._groups.add(state)
            return state

    def used(self, state: State) -> None:
        if state.subject[:1] == PUBLIC:
            return
        with self._lock:
            if state.ended:
                return
            size, now = state.nbytes, time.monotonic()
            self.nbytes += size - self._kept.pop(state, (0, 0))[0]
            self._kept[state] = size, now
            while self.nbytes > self._budget and len(self._kept) > 1:
                self._evict(next(iter(self._kept)))
        self._alarm.ring_by(now + self._idle_seconds)

    def _evict(self, state: State) -> None:
        self.nbytes -= self._kept.pop(state, (0, 0))[0]
        state.tables = {}

    def evict(self, state: State) -> None:
        with self._lock:
            self._evict(state)

    def end(self, subject: bytes, error: type[PrivRAGError], message: str) -> None:
        """End every handle on a vault, and drop its plaintext and that of the groups it opened."""
        with self._lock:
            groups = [group for group in self._groups if subject in group.openers]
            if state := self._states.pop(subject, None):
                state.ended = error, message  # at once, even if a long write holds the mutex
        if state:
            with state.mutex:
                state.end(error, message)
            self.evict(state)
        for group in groups:
            with group.mutex:  # a load that is under way would bring the plaintext back
                self.evict(group)

    def end_all(self) -> None:
        self._groups.clear()
        for subject in list(self._states):
            self.end(subject, ClosedError, "the knowledge base is closed")

    def _expire(self) -> None:
        with suppress(ClosedError), self.store.gate, self._lock:
            while self._kept:
                state, (_, last_used) = next(iter(self._kept.items()))
                if last_used + self._idle_seconds > time.monotonic():
                    self._alarm.ring_by(last_used + self._idle_seconds)
                    break
                self._evict(state)
