"""Groups: a vault whose key is sealed for its owner and wrapped for each member."""

from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakSet

from privrag import limits
from privrag.crypto import identity, sealing
from privrag.engine.access import Access, PrivateAccess
from privrag.engine.amendment import Amendment
from privrag.engine.directory import GROUP, USER, Entry, Member
from privrag.engine.head import Snapshot
from privrag.engine.store import Store
from privrag.errors import (
    AccessError,
    AuthenticationError,
    IntegrityError,
    InvalidValueError,
    NotFoundError,
)
from privrag.storage.tables import Tables


def _owner_context(entry: Entry) -> bytes:
    """Covers the whole entry, so the owner opens only a roster that the owner wrote."""
    return sealing.context("owner", replace(entry, owner_box=b"").digest)


def _sealed_for_owner(entry: Entry, key: bytes, owner_key: bytes) -> Entry:
    return replace(entry, owner_box=sealing.seal(owner_key, key, _owner_context(entry)))


def key_as_owner(entry: Entry | None, owner_key: bytes) -> bytes:
    if entry is None or not entry.vault:
        raise IntegrityError("a group that this vault owns is missing")
    return bytes(sealing.unseal(owner_key, entry.owner_box, _owner_context(entry)))


def create(amendment: Amendment, owner: Snapshot, name: str) -> None:
    subject = amendment.directory.subject(GROUP, owner.entry.name, name)
    taken = "this user owns a group of that name: open it, or pass exist_ok=True"
    key = sealing.new_key()
    entry = Entry(
        subject,
        amendment.next_generation(subject, taken),
        vault=sealing.new_address(),
        name=name,
        scheme=owner.entry.scheme,
        owner=owner.entry.name,
    )
    if name in owner.head.groups:
        raise IntegrityError("a group that this vault owns is missing")
    amendment.create(_sealed_for_owner(entry, key, owner.key), key, [])
    amendment.update(owner, owner.entry, groups=[*owner.head.groups, name])


def _grant_context(group: Entry, member: bytes) -> bytes:
    return sealing.context("grant", group.vault, group.subject, member)


def _line(group: Entry, key: bytes, user: Entry, pin: bytes, write: bool) -> Member:
    current = identity.follow(pin, user.identities)
    grant = identity.wrap(key, current, _grant_context(group, user.subject))
    return Member(user.subject, user.vault, current.pin, write, grant)


def user_behind(store: Store, tables: Tables, member: Member) -> Entry | None:
    """None if the user was erased, even if the name has since been given a new vault."""
    user = store.entry(tables, member.subject)
    if user is None:
        raise IntegrityError("a member's directory entry is missing")
    return user if user.vault == member.vault else None


def rekey(
    amendment: Amendment, group: Snapshot, owner_key: bytes, roster: Iterable[Member]
) -> None:
    """Give the group a new key, for each member's newest identity. Erased users drop out."""
    key = sealing.new_key()
    lines = [
        _line(group.entry, key, user, member.pin, member.write)
        for member in roster
        if (user := user_behind(amendment.store, amendment.tables, member))
    ]
    amendment.update(group, _with_roster(group.entry, lines, key, owner_key), key)


def _with_roster(entry: Entry, roster: list[Member], key: bytes, owner_key: bytes) -> Entry:
    had_writers = entry.had_writers or any(member.write for member in roster)
    revised = entry.revised(roster=tuple(roster), had_writers=had_writers)
    return _sealed_for_owner(revised, key, owner_key)


def _others(group: Snapshot, subject: bytes) -> list[Member]:
    return [member for member in group.entry.roster if member.subject != subject]


def grant(amendment: Amendment, group: Snapshot, owner_key: bytes, name: str, write: bool) -> None:
    if name == group.entry.owner:
        raise InvalidValueError("the owner of a group already has full access to it")
    subject = amendment.directory.subject(USER, name)
    user = amendment.store.entry(amendment.tables, subject)
    if user is None or not user.vault:
        raise NotFoundError("there is no such user: create the vault first")
    old, others = group.entry.member(subject), _others(group, subject)
    if len(others) >= limits.MEMBERS:
        raise InvalidValueError(f"a group may have at most {limits.MEMBERS} members")
    pin = old.pin if old and old.vault == user.vault else user.identities[-1].pin
    line = _line(group.entry, group.key, user, pin, write)
    if old and old.pin != line.pin:  # the old identity may have leaked, and the group's key with it
        amendment.expect(group)
        rekey(amendment, group, owner_key, [*others, line])
    elif not old or old.write != write:
        amendment.update(group, _with_roster(group.entry, [*others, line], group.key, owner_key))


def revoke(amendment: Amendment, group: Snapshot, owner_key: bytes, name: str) -> None:
    subject = amendment.directory.subject(USER, name)
    if group.entry.member(subject) is None:
        raise NotFoundError("that user is not a member of the group")
    amendment.expect(group)
    rekey(amendment, group, owner_key, _others(group, subject))


def is_member(user: Entry, group: Entry) -> bool:
    member = group.member(user.subject)
    return member is not None and member.vault == user.vault


class GroupAccess(Access):
    """Lasts as long as the parent handle does, and its user owns the group or is in the roster."""

    parent: PrivateAccess

    def __init__(self, parent: PrivateAccess, owner: str, name: str) -> None:
        subject = parent.store.directory.subject(GROUP, owner, name)
        super().__init__(parent.cache, parent.cache.state(subject))
        self.parent = parent
        self.is_owner = owner == parent.user
        self._vault = b""
        with parent.state.mutex:
            parent.state.groups = parent.state.groups or WeakSet()
            parent.state.groups.add(self.state)

    def key(self, entry: Entry | None) -> bytes:
        user = self.parent.state.snapshot
        self.parent.check_open()
        if user and entry and entry.vault and self._vault in (b"", entry.vault):
            self._vault = entry.vault
            if self.is_owner:
                return key_as_owner(entry, user.key)
            member = entry.member(user.entry.subject)
            for seed, own in zip(user.head.seeds, user.entry.identities, strict=True):
                if member and member.pin == own.pin:
                    context = _grant_context(entry, member.subject)
                    return identity.unwrap(member.grant, seed, context)
        raise AuthenticationError("there is no such group, or this user is not a member of it")

    def check_may_write(self, entry: Entry) -> None:
        member = entry.member(self.parent.state.subject)
        if not self.is_owner and not (member and member.write):
            raise AccessError("this member may only read the group: its owner can grant write=True")

    def open_as_owner(self, amendment: Amendment) -> tuple[Snapshot, Snapshot]:
        """The owner's vault and the group, both locked."""
        if not self.is_owner:
            raise AccessError("only a group's owner may do this")
        return self.parent.open_in(amendment), self.open_in(amendment)
