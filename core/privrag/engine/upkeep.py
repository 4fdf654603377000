"""What follows a write without being part of it: emptying the log, and giving memory back."""

import ctypes
import time
from contextlib import suppress

from privrag.engine.alarm import Alarm
from privrag.engine.gate import Gate
from privrag.errors import ClosedError
from privrag.storage.database import Database

_SCRUB_RETRY_SECONDS = 0.2
_TIDY_BYTES = 1 << 20
_TRIM_SECONDS = 1.0


class Upkeep:
    def __init__(self, gate: Gate, database: Database) -> None:
        self._gate = gate
        self._database = database
        self._scrubber = Alarm(self._scrub_later)
        self._tidier = Alarm(self._tidy)
        self._trimmer = Alarm(self._trim)
        self._untidy_bytes = 0
        gate.alarms += [self._scrubber, self._tidier, self._trimmer]

    def scrub(self) -> None:
        """Get removed data out of the database's files: now, or as soon as readers allow."""
        if not self._database.scrub():
            self._scrubber.ring_by(time.monotonic() + _SCRUB_RETRY_SECONDS)

    def _scrub_later(self) -> None:
        with suppress(ClosedError), self._gate:
            self.scrub()

    def tidy(self, written: int) -> None:
        """Note the bytes of a commit. Upkeep that they call for runs beside the caller's work."""
        self._untidy_bytes += written
        if self._untidy_bytes > _TIDY_BYTES and self._database.needs_tidying:
            self._untidy_bytes = 0
            self._tidier.ring_by(time.monotonic())

    def _tidy(self) -> None:
        with suppress(ClosedError), self._gate:
            self._database.tidy()

    def trim(self) -> None:
        """Soon, give freed memory back to the system. glibc keeps what lies between live pages."""
        self._trimmer.ring_by(time.monotonic() + _TRIM_SECONDS)

    def _trim(self) -> None:
        with suppress(ClosedError, AttributeError), self._gate:  # other C libraries lack the call
            ctypes.CDLL(None).malloc_trim(0)
