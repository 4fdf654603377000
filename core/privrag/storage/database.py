"""What the storage logic needs from an engine. Statements mark their parameters ?1, ?2..."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeAlias

Row: TypeAlias = tuple[Any, ...]


class Executor(ABC):
    """Runs statements. Each statement sees one snapshot of the database."""

    postgres: ClassVar[bool] = False

    @abstractmethod
    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]: ...

    @abstractmethod
    def stream(self, sql: str, parameters: Sequence[object]) -> Generator[Row, None, None]:
        """Like `run`, for a result too large to hold. Close the generator when done."""


class Transaction(Executor):
    @abstractmethod
    def lock(self, name: bytes, *, shared: bool = False) -> None:
        """Wait for a lock that lasts until the transaction ends."""


class Database(Executor):
    """Safe to use from many threads. Engine errors come out as `StorageError`."""

    location: str | None
    """Names the database among this client's checkpoints. None if it ends with the process."""
    needs_tidying: ClassVar[bool] = False

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Transaction]:
        """Commits durably when the block ends, and rolls back if it raises."""

    @abstractmethod
    def table_names(self) -> set[str]: ...

    @abstractmethod
    def close(self) -> None: ...

    def stamp(self) -> bytes | None:
        """While this stays the same, nothing is committed. None if there is no telling."""
        return None

    def scrub(self) -> bool:
        """Try to remove deleted bytes from the files. False means: try again later."""
        return True

    def tidy(self) -> None:
        """Try to do now the upkeep that a later commit would otherwise wait for."""

    def before_fork(self) -> None:
        """Called while no statement is running."""

    def after_fork_in_child(self) -> None:
        """Called before the child runs any statement."""
