"""The handle on a user's own vault."""

from privrag import inputs
from privrag.crypto.credentials import Credential, checked
from privrag.engine import sharing, users
from privrag.engine.access import PrivateAccess, PublicAccess
from privrag.engine.amendment import Progress, amend
from privrag.engine.directory import GROUP
from privrag.errors import AlreadyExistsError, AuthenticationError, InvalidValueError
from privrag.group import Group
from privrag.results import GroupName
from privrag.vault import PRIVATE, PUBLIC, Vault


class PrivateVault(Vault):
    """A `Vault` with credentials and groups. Get one with `kb.create_vault` or `kb.unlock`."""

    __slots__ = ()
    _access: PrivateAccess

    def __init__(self, access: PrivateAccess, public: PublicAccess) -> None:
        super().__init__(access, public, PRIVATE)

    @property
    def user(self) -> str:
        return self._access.user

    @property
    def scheme(self) -> str:
        with self._access.store:
            return self._access.snapshot().entry.scheme

    def credentials(self) -> list[str]:
        """The labels of the credentials that open this vault. The first one's is "default"."""
        with self._access.store:
            return list(self._access.snapshot().entry.trapdoors)

    def add_credential(self, credential: Credential, label: str) -> None:
        credential, label = checked(credential), inputs.name(label, "a label")
        with self._access.store:
            users.add_credential(self._access, credential, label)

    def remove_credential(self, label: str) -> None:
        """Stop a credential from opening the vault. If it has leaked, `rekey` instead."""
        label = inputs.name(label, "a label")
        with self._access.store:
            users.remove_credential(self._access, label)

    def rekey(
        self,
        credential: Credential,
        label: str = users.FIRST_LABEL,
        *,
        progress: Progress | None = None,
    ) -> list[GroupName]:
        """Seal the vault and its groups under new keys, with this as the only credential.

        This handle goes on; all others end. Returns other owners' groups that this user is in:
        the old keys still open those until each owner calls `rekey` on them.
        """
        credential, label = checked(credential), inputs.name(label, "a label")
        with self._access.store:
            return users.rekey(self._access, credential, label, progress)

    def create_group(self, name: str, *, exist_ok: bool = False) -> Group:
        name = inputs.name(name, "a group's name")
        if name in (PRIVATE, PUBLIC):
            raise InvalidValueError(f'the group names "{PRIVATE}" and "{PUBLIC}" are reserved')
        access = self._access
        try:
            with access.store, access.state.mutex, amend(access.store) as amendment:
                sharing.create(amendment, access.open_in(amendment), name)
        except AlreadyExistsError:
            if not exist_ok:
                raise
        return self.group(name)

    def erase_group(self, name: str) -> None:
        """Remove a group that this user owns, and all that anyone wrote to it."""
        name, access = inputs.name(name, "a group's name"), self._access
        with access.store:
            with access.state.mutex, amend(access.store) as amendment:
                sharing.erase(amendment, access.open_in(amendment), name)
            subject = access.store.directory.subject(GROUP, self.user, name)
            access.cache.end(subject, AuthenticationError, "this group was erased")

    def group(self, name: str, owner: str | None = None) -> Group:
        """Open a group that this user owns, or one of `owner`'s that this user is a member of."""
        name = inputs.name(name, "a group's name")
        owner = self.user if owner is None else inputs.name(owner, "the owner's name")
        with self._access.store:
            access = sharing.GroupAccess(self._access, owner, name)
            access.open()
        return Group(access, self._public, name, owner)

    def groups(self) -> list[GroupName]:
        """The groups that this user owns or is a member of."""
        store = self._access.store
        with store:
            own = self._access.snapshot()
            owned = [GroupName(name, self.user) for name in own.head.groups]
            return sorted(owned + users.memberships(store, store.tables, own.entry))
