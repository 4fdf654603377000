"""Find or create the root of a knowledge base, and check it against this client's checkpoint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from privrag import storage
from privrag.crypto import sealing
from privrag.crypto.credentials import Credential
from privrag.engine.amendment import Amendment, amend, root_lock
from privrag.engine.directory import PUBLIC, Entry
from privrag.engine.gate import Gate
from privrag.engine.root import Root
from privrag.engine.store import ROOT, Store
from privrag.errors import AlreadyExistsError, FormatError, IntegrityError, NotFoundError
from privrag.schemes.records import Records
from privrag.storage.checkpoints import Checkpoints
from privrag.storage.database import Database
from privrag.storage.tables import Tables, create_schema, has_schema

FORMAT = 1

PathLike: TypeAlias = str | os.PathLike[str]
Mode: TypeAlias = Literal["open", "create", "open or create", "accept restore"]


@contextmanager
def _closing_on_error(gate: Gate) -> Iterator[None]:
    with gate:
        try:
            yield
        except BaseException:
            gate.close()
            raise


def open_store(
    url: PathLike, master: Credential, collection: bytes, state_dir: PathLike | None, mode: Mode
) -> Store:
    gate, may_create = Gate(), "create" in mode
    with _closing_on_error(gate):
        gate.databases.append(database := storage.connect(url, create=may_create))
        checkpoints = Checkpoints(state_dir, database.location, collection)
        gate.databases.append(checkpoints.database)
        seen = checkpoints.get(ROOT)
        sealed = _stored_root(database, collection)
        if sealed is None and may_create:
            root = Root.new(seen)
            store = Store(
                gate, database, checkpoints, collection, root, root.seal(master, collection)
            )
            if _create(store):
                return store
            sealed = _stored_root(database, collection)
        if sealed is None:
            raise NotFoundError(
                "the database holds no knowledge base with this collection name: "
                "make one with KnowledgeBase.create"
            )
        if mode == "create":
            raise AlreadyExistsError("the knowledge base exists: open it, or pass exist_ok=True")
        root = Root.open(master, collection, sealed)
        store = Store(gate, database, checkpoints, collection, root, sealed)
        if mode == "accept restore":
            root = root.in_new_era(seen)
            sealed = root.seal(master, collection)
            with amend(store, root=True) as amendment:
                amendment.tables.put_store(collection, FORMAT, sealed)
        elif checkpoints.get(ROOT) != root.checkpoint:  # equal if it was created a moment ago
            root.check(seen)
        checkpoints.advance({ROOT: root.checkpoint})
        return store


def _stored_root(database: Database, collection: bytes) -> bytes | None:
    row = Tables(database).store(collection) if has_schema(database) else None
    if row is None:
        return None
    if row[0] != FORMAT:
        found = f"format {row[0]}" if isinstance(row[0], int) else "an unknown format"
        raise FormatError(
            f"the knowledge base is in {found}, and this version of privrag reads format {FORMAT}: "
            "upgrade privrag"
        )
    return row[1]


def _create(store: Store) -> bool:
    """False if another client got there first."""
    if not has_schema(store.database):
        create_schema(store.database)
    with store.database.transaction() as transaction:
        transaction.lock(root_lock(store.collection))
        amendment = Amendment(store, transaction, None)
        if amendment.tables.store(store.collection):
            return False
        if amendment.tables.entries(store.collection, b""):
            raise IntegrityError("the knowledge base has vaults, but its store secret is missing")
        amendment.tables.put_store(store.collection, FORMAT, store.sealed_root)
        subject = store.directory.subject(PUBLIC)
        entry = Entry(subject, 1, vault=sealing.new_address(), scheme=Records.name)
        amendment.create(entry, store.directory.public_vault_key, [])
        # Before the commit, so that nobody meets the new root with a deleted one's checkpoint.
        store.checkpoints.advance({ROOT: store.root.checkpoint})
    store.remember(amendment.written)
    return True
