"""The handle on a vault that several users share."""

from privrag import inputs
from privrag.engine import sharing
from privrag.engine.access import PublicAccess
from privrag.engine.amendment import Progress
from privrag.engine.sharing import GroupAccess
from privrag.vault import Vault


class Group(Vault):
    """Get one with `vault.create_group` or `vault.group`. Only its owner changes the roster."""

    __slots__ = ("name", "owner")
    _access: GroupAccess

    def __init__(self, access: GroupAccess, public: PublicAccess, name: str, owner: str) -> None:
        super().__init__(access, public, name)
        self.name = name
        self.owner = owner

    def members(self) -> dict[str, bool]:
        """Each member's name, and whether that member may write. The owner is not listed."""
        store = self._access.store
        with store:
            return sharing.members(store, store.tables, self._access.snapshot().entry)

    def grant(self, user: str, write: bool = False, *, progress: Progress | None = None) -> None:
        """Let a user in, or change whether a member may write. The user need not be online.

        If the user was re-keyed or created again since the last grant, this re-keys the group.
        """
        user = inputs.name(user, "a user's name")
        write = inputs.flag(write, "write")
        with self._access.amending(progress, user) as (amendment, group, owner):
            sharing.grant(amendment, group, owner, user, write)

    def revoke(self, user: str, *, progress: Progress | None = None) -> None:
        """Remove a member and re-key the group, so that they read nothing written later."""
        user = inputs.name(user, "a user's name")
        with self._access.amending(progress) as (amendment, group, owner):
            sharing.revoke(amendment, group, owner, user)

    def rekey(self, *, progress: Progress | None = None) -> None:
        """Give the group a new key, after a member was re-keyed or erased. Members stay."""
        with self._access.amending(progress) as (amendment, group, owner):
            amendment.expect(group)
            sharing.rekey(amendment, group, owner, group.entry.roster)
