"""The handle on a vault that several users share."""

from privrag import inputs
from privrag.engine import sharing
from privrag.engine.access import PublicAccess
from privrag.engine.amendment import Progress, amend
from privrag.engine.sharing import GroupAccess
from privrag.errors import AuthenticationError, InvalidTypeError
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
            return {
                user.name: member.write
                for member in self._access.snapshot().entry.roster
                if (user := sharing.user_behind(store, store.tables, member))
            }

    def grant(self, user: str, write: bool = False) -> None:
        """Let a user in, or change whether a member may write. The user need not be online."""
        user = inputs.name(user, "a user's name")
        if not isinstance(write, bool):
            raise InvalidTypeError(f"write must be True or False, not {type(write).__name__}")
        with self._access.store, amend(self._access.store) as amendment:
            owner, group = self._access.open_as_owner(amendment)
            sharing.grant(amendment, group, owner.key, user, write)

    def revoke(self, user: str, *, progress: Progress | None = None) -> None:
        """Remove a member and re-key the group, so that they read nothing written later."""
        user = inputs.name(user, "a user's name")
        with self._access.store, amend(self._access.store, progress) as amendment:
            owner, group = self._access.open_as_owner(amendment)
            sharing.revoke(amendment, group, owner.key, user)

    def rekey(self, *, progress: Progress | None = None) -> None:
        """Give the group a new key, after a member was re-keyed or erased. Members stay."""
        with self._access.store, amend(self._access.store, progress) as amendment:
            owner, group = self._access.open_as_owner(amendment)
            amendment.expect(group)
            sharing.rekey(amendment, group, owner.key, group.entry.roster)

    def erase(self) -> None:
        """Remove the group and all that anyone wrote to it."""
        access = self._access
        with access.store:
            with amend(access.store) as amendment:
                owner, group = access.open_as_owner(amendment)
                others = [name for name in owner.head.groups if name != self.name]
                amendment.update(owner, owner.entry, groups=others)
                amendment.erase(group.entry)
            access.cache.end(group.entry.subject, AuthenticationError, "this group was erased")
