"""The knowledge base: one vault for each user, and a public corpus."""

from contextlib import suppress
from copy import copy
from numbers import Real
from typing import Self

from privrag import codec, inputs
from privrag.crypto.credentials import Credential, checked
from privrag.engine import users
from privrag.engine.access import PrivateAccess, PublicAccess
from privrag.engine.amendment import Progress, amend
from privrag.engine.cache import Cache
from privrag.engine.directory import USER
from privrag.engine.opening import FORMAT, Mode, PathLike, open_store
from privrag.engine.store import ROOT, Store
from privrag.errors import AlreadyExistsError, ClosedError, InvalidValueError
from privrag.opaque import Opaque
from privrag.private import PrivateVault
from privrag.results import GroupName
from privrag.schemes import SCHEMES
from privrag.vault import PUBLIC, Vault

_COLLECTION = "default"
_MEMORY_BUDGET = 2 << 30
_IDLE_TIMEOUT = 900.0


def _open(
    url: PathLike, master: Credential, collection: str, state_dir: PathLike | None, mode: Mode
) -> Store:
    name = codec.utf8(inputs.name(collection, "a collection's name"))
    return open_store(url, checked(master), name, state_dir, mode)


def _cache_limits(memory_budget: int, idle_timeout: float) -> tuple[int, float]:
    if not isinstance(idle_timeout, Real) or not idle_timeout > 0:
        raise InvalidValueError("idle_timeout must be a positive number of seconds")
    return inputs.count(memory_budget, "memory_budget"), float(idle_timeout)


class KnowledgeBase(Opaque):
    """Get one with `create` or `open`, and share it between threads. It survives a fork.

    `url` is a file path, ":memory:" or `postgresql://...`, and one database holds any number of
    collections. `state_dir` keeps this client's rollback checkpoints; it defaults to
    `PRIVRAG_STATE_DIR`, then the user's state folder. Decrypted vaults leave memory when they
    pass `memory_budget` bytes together, or after `idle_timeout` seconds without use.
    """

    __slots__ = ("_cache", "_public", "_store")

    def __init__(self, store: Store, memory_budget: int, idle_timeout: float) -> None:
        self._store = store
        self._cache = Cache(store, memory_budget, idle_timeout)
        self._public = PublicAccess(self._cache)

    @classmethod
    def create(
        cls,
        url: PathLike,
        master: Credential,
        *,
        exist_ok: bool = False,
        collection: str = _COLLECTION,
        state_dir: PathLike | None = None,
        memory_budget: int = _MEMORY_BUDGET,
        idle_timeout: float = _IDLE_TIMEOUT,
    ) -> Self:
        limits = _cache_limits(memory_budget, idle_timeout)
        mode: Mode = "open or create" if exist_ok else "create"
        return cls(_open(url, master, collection, state_dir, mode), *limits)

    @classmethod
    def open(
        cls,
        url: PathLike,
        master: Credential,
        *,
        collection: str = _COLLECTION,
        state_dir: PathLike | None = None,
        memory_budget: int = _MEMORY_BUDGET,
        idle_timeout: float = _IDLE_TIMEOUT,
    ) -> Self:
        """Open an existing knowledge base. This never creates one."""
        limits = _cache_limits(memory_budget, idle_timeout)
        return cls(_open(url, master, collection, state_dir, "open"), *limits)

    @staticmethod
    def accept_restore(
        url: PathLike,
        master: Credential,
        *,
        collection: str = _COLLECTION,
        state_dir: PathLike | None = None,
    ) -> None:
        """Declare the database's present state genuine, for all clients, after a restore."""
        _open(url, master, collection, state_dir, "accept restore").gate.close()

    @property
    def public(self) -> Vault:
        """A new handle on the corpus that every user's searches cover."""
        return Vault(copy(self._public), self._public, PUBLIC)

    @property
    def memory_used(self) -> int:
        """The bytes of decrypted vaults that count against the budget."""
        return self._cache.nbytes

    def create_vault(
        self, user: str, credential: Credential, scheme: str = "records", *, exist_ok: bool = False
    ) -> PrivateVault:
        """With `exist_ok`, an existing vault is unlocked, whatever its scheme."""
        user, credential = inputs.name(user, "a user's name"), checked(credential)
        if not isinstance(scheme, str) or scheme not in SCHEMES:
            raise InvalidValueError(f"scheme must be one of: {', '.join(SCHEMES)}")
        with self._store:
            access = PrivateAccess(self._cache, user)
            try:
                users.create(access, credential, scheme)
            except AlreadyExistsError:
                if not exist_ok:
                    raise
                access.unlock(credential)
        return PrivateVault(access, self._public)

    def unlock(self, user: str, credential: Credential) -> PrivateVault:
        """Check the credential and return a handle. Cheap enough to call for every request."""
        user, credential = inputs.name(user, "a user's name"), checked(credential)
        with self._store:
            access = PrivateAccess(self._cache, user)
            access.unlock(credential)
        return PrivateVault(access, self._public)

    def lock(self, user: str) -> None:
        """End all handles that this object gave out on the vault, and drop its plaintext."""
        user = inputs.name(user, "a user's name")
        with self._store:
            subject = self._store.directory.subject(USER, user)
            self._cache.end(subject, ClosedError, "the vault was locked: unlock it again")

    def users(self) -> list[str]:
        with self._store:
            entries = self._store.entries(self._store.tables, USER)
        return sorted(entry.name for entry in entries if entry.vault)

    def erase(self, user: str, *, groups: bool = False) -> list[GroupName]:
        """Remove a user's vault and groups, without their credential.

        Refuses if others use a group that the user owns, unless `groups=True`. Returns other
        owners' groups that the user was in, which those owners should `rekey`.
        """
        user = inputs.name(user, "a user's name")
        groups = inputs.flag(groups, "groups")
        with self._store:
            return users.erase(self._cache, user, groups)

    def rekey(self, new_master: Credential, *, progress: Progress | None = None) -> None:
        """Replace the store secret and the master credential. Other clients must open again."""
        store, new_master = self._store, checked(new_master)
        with store.gate.standstill():
            root = store.root.with_new_secret()
            sealed = root.seal(new_master, store.collection)
            with amend(store, progress, root=True) as amendment:
                public = self._public.open_in(amendment)
                entries = store.entries(amendment.tables, b"")
                amendment.directory = root.directory()
                amendment.tables.put_store(store.collection, FORMAT, sealed)
                amendment.tables.drop_entries(store.collection)
                for entry in entries:
                    amendment.put(entry)
                amendment.expect(public)
                key = amendment.directory.public_vault_key
                amendment.update(public, public.entry.revised(), key)
            store.use(root, sealed)
            store.checkpoints.advance({ROOT: root.checkpoint})

    def close(self) -> None:
        """End every handle, drop all plaintext and disconnect."""
        with suppress(ClosedError), self._store.gate.standstill():
            self._cache.end_all()
            self._store.database.scrub()
            self._store.gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
