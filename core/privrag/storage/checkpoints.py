"""This client's record of the newest state it has seen, kept apart from the database."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import platformdirs

from privrag.errors import InvalidTypeError, PrivRAGError, StorageError
from privrag.storage.database import Database
from privrag.storage.sqlite import MemorySQLite, SQLite

_FIELDS = "era, generation, revision, version"
_GET = f"SELECT {_FIELDS}, trail FROM checkpoints WHERE scope = ?1 AND subject = ?2"
_ADVANCE = f"""INSERT INTO checkpoints VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
    ON CONFLICT DO UPDATE SET ({_FIELDS}, trail) = (?3, ?4, ?5, ?6, ?7)
    WHERE ({_FIELDS}) < (?3, ?4, ?5, ?6)"""
_REMEMBERED = 1 << 14


class Checkpoint(NamedTuple):
    """Later checkpoints compare greater. `trail` is what a later state must descend from."""

    era: int
    generation: int
    revision: int
    version: int
    trail: bytes


class Checkpoints:
    """The checkpoints of one knowledge base, by subject. Processes share them."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, location: str | None, collection: bytes
    ) -> None:
        if folder is not None and (
            not isinstance(folder, str | os.PathLike) or "\0" in str(folder)
        ):
            raise InvalidTypeError("state_dir must be the path of a folder")
        self._folder = os.path.expanduser(
            folder or os.environ.get("PRIVRAG_STATE_DIR") or platformdirs.user_state_dir("privrag")
        )
        self._scope = hashlib.sha256(os.fsencode(location or "") + b"\0" + collection).digest()[:16]
        self.database: Database
        self._recent: tuple[bytes | None, dict[bytes, Checkpoint | None]] = None, {}
        """The database's stamp, and the checkpoints that were read while it stood."""
        with self._explained():
            if location is None:
                self.database = MemorySQLite()
            else:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                path = os.path.join(self._folder, "checkpoints.db")
                self.database = SQLite(path, create=True, durable=False, stamped=True)
            with self.database.transaction() as transaction:
                transaction.run(
                    f"CREATE TABLE IF NOT EXISTS checkpoints (scope, subject, {_FIELDS}, trail,"
                    " PRIMARY KEY (scope, subject)) WITHOUT ROWID"
                )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, PrivRAGError) as error:
            raise StorageError(
                f"cannot keep checkpoints in {self._folder} ({error}): "
                "set PRIVRAG_STATE_DIR or state_dir= to a writable folder that persists"
            ) from error

    def get(self, subject: bytes) -> Checkpoint | None:
        return self.get_many([subject])[subject]

    def get_many(self, subjects: list[bytes]) -> Mapping[bytes, Checkpoint | None]:
        """The result may hold other subjects too."""
        now, (stamp, known) = self.database.stamp(), self._recent
        if now is None or now != stamp or len(known) > _REMEMBERED:
            known = {}
            self._recent = now, known
        for subject in subjects:
            if subject not in known:
                with self._explained():
                    rows = self.database.run(_GET, [self._scope, subject])
                known[subject] = Checkpoint._make(rows[0]) if rows else None
        return known

    def beginning_with(self, prefix: bytes) -> dict[bytes, Checkpoint]:
        with self._explained():
            rows = self.database.run(
                f"SELECT subject, {_FIELDS}, trail FROM checkpoints"
                " WHERE scope = ?1 AND subject > ?2 AND subject <= ?3",
                [self._scope, prefix, prefix.ljust(33, b"\xff")],
            )
        return {subject: Checkpoint(*fields) for subject, *fields in rows}

    def advance(self, checkpoints: Mapping[bytes, Checkpoint]) -> None:
        """Save each checkpoint, unless another thread or process has saved a later one."""
        with self._explained(), self.database.transaction() as transaction:
            for subject, checkpoint in checkpoints.items():
                transaction.run(_ADVANCE, [self._scope, subject, *checkpoint])
