"""This client's record of the newest state it has seen, kept apart from the database."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import platformdirs

from privrag.errors import InvalidTypeError, PrivRAGError, StorageError
from privrag.storage.database import Database, listed
from privrag.storage.sqlite import MemorySQLite, SQLite

_FIELDS = "era, generation, revision, version"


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
        with self._explained():
            if location is None:
                self.database = MemorySQLite()
            else:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                path = os.path.join(self._folder, "checkpoints.db")
                self.database = SQLite(path, create=True, durable=False)
            with self.database.transaction() as transaction:
                transaction.run(
                    f"CREATE TABLE IF NOT EXISTS checkpoints (scope, subject, {_FIELDS}, trail,"
                    " PRIMARY KEY (scope, subject)) WITHOUT ROWID"
                )

    def _failure(self, error: Exception) -> StorageError:
        return StorageError(
            f"cannot keep checkpoints in {self._folder} ({error}): "
            "set PRIVRAG_STATE_DIR or state_dir= to a writable folder that persists"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, PrivRAGError) as error:
            raise self._failure(error) from error

    def get(self, subject: bytes) -> Checkpoint | None:
        return self.get_many([subject]).get(subject)

    def get_many(self, subjects: list[bytes]) -> dict[bytes, Checkpoint]:
        try:
            rows = self.database.run(
                f"SELECT subject, {_FIELDS}, trail FROM {listed(len(subjects))}"
                " CROSS JOIN checkpoints WHERE subject = column1 AND scope = ?",
                [*subjects, self._scope],
            )
        except PrivRAGError as error:
            raise self._failure(error) from error
        return {row[0]: Checkpoint._make(row[1:]) for row in rows}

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
                transaction.run(
                    "INSERT INTO checkpoints VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"
                    f" ON CONFLICT DO UPDATE SET ({_FIELDS}, trail) = (?3, ?4, ?5, ?6, ?7)"
                    f" WHERE ({_FIELDS}) < (?3, ?4, ?5, ?6)",
                    [self._scope, subject, *checkpoint],
                )
