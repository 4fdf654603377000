"""Decide whether what the database shows descends from what this client has seen."""

from collections.abc import Mapping

from privrag.crypto import sealing
from privrag.engine.directory import Entry
from privrag.engine.head import Snapshot
from privrag.errors import RollbackError
from privrag.storage.checkpoints import Checkpoint


def rolled_back(what: str) -> RollbackError:
    return RollbackError(
        f"{what}: the database was rolled back. If you restored a backup on purpose, call "
        "KnowledgeBase.accept_restore(url, master) once"
    )


def checkpoint_of(era: int, seen: Snapshot | Entry) -> Checkpoint:
    """An erased vault has an entry alone."""
    if isinstance(seen, Entry):
        return Checkpoint(era, seen.generation, 0, 0, b"")
    return Checkpoint(
        era, seen.entry.generation, seen.entry.revision, seen.head.version, seen.trail
    )


def check_entry(entry: Entry | None, seen: Checkpoint) -> None:
    if entry is None:
        raise rolled_back("a vault seen before has vanished")
    if (entry.generation, entry.revision) < (seen.generation, seen.revision):
        raise rolled_back("a vault's directory entry is older than one seen before")


def descends(snapshot: Snapshot, history: Mapping[int, bytes], version: int, trail: bytes) -> bool:
    """Whether the heads after `version` carry its running hash on to the snapshot's."""
    if snapshot.head.version - version > len(history):
        return False
    for later in range(version + 1, snapshot.head.version + 1):
        trail = sealing.digest(trail, history.get(later, b""))
    return trail == snapshot.trail


def check_head(snapshot: Snapshot, history: Mapping[int, bytes], seen: Checkpoint) -> None:
    same_vault = snapshot.entry.generation == seen.generation
    if same_vault and not descends(snapshot, history, seen.version, seen.trail):
        raise rolled_back("the vault does not descend from the state seen before")
