"""Fill the disk under a running knowledge base. Run by test_crashes.py, on a small disk of its own.

Arguments: the disk's folder, what to put there ("sqlite", "postgres" or "state"), a roomy folder.
"""

import errno
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from privrag import Key, KnowledgeBase, StorageError
from tests.support import ledger
from tests.support.postgres import Postgres, find_binaries
from tests.support.workers import eventually


@contextmanager
def filled(disk, but):
    ballast = disk / "ballast"
    with ballast.open("wb", buffering=0) as file:
        with pytest.raises(OSError) as caught:
            while True:
                file.write(bytes(1 << 20))
        assert caught.value.errno == errno.ENOSPC
        file.truncate(file.tell() - but)
    try:
        yield
    finally:
        ballast.unlink()


def exercise(url, disk, state_dir, message, revive):
    master, key = Key.generate(), Key.generate()
    with KnowledgeBase.create(url, master, state_dir=state_dir) as kb:
        for scheme, room in [("records", 0), ("chain", 300_000)]:
            vault = kb.create_vault(scheme, key, scheme)
            ledger.write(vault, 0, confirmed := 1)
            with filled(disk, but=room), pytest.raises(StorageError, match=message):
                while confirmed < 500:
                    ledger.write(vault, 0, confirmed + 1, size=2000 * min(confirmed, 20))
                    confirmed += 1
            revive(vault)
            confirmed = ledger.last_step(vault, 0, confirmed)
            ledger.write(vault, 0, confirmed + 1)
            with KnowledgeBase.open(url, master, state_dir=state_dir) as again:
                (cold := again.unlock(scheme, key)).verify()
                assert ledger.last_step(cold, 0, confirmed + 1) == confirmed + 1


def main(disk, what, roomy):
    if what == "sqlite":
        return exercise(disk / "kb.db", disk, roomy, "full|I/O", lambda vault: None)
    if what == "state":
        return exercise(roomy / "kb.db", disk, disk, "PRIVRAG_STATE_DIR", lambda vault: None)
    tempfile.tempdir = str(disk)
    with ExitStack() as stack:
        server = Postgres(find_binaries())
        stack.callback(server.remove)

        def revive(vault):
            """With no room for its log, the server shuts down."""

            def answers():
                with suppress(subprocess.CalledProcessError):
                    server.start()
                with suppress(StorageError):
                    return vault.count()

            eventually(answers)

        return exercise(server.url, disk, roomy, "PostgreSQL", revive)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
    print("survived")
