"""Groups: a vault whose key is sealed for its owner and wrapped for each member."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

from privrag import limits
from privrag.crypto import identity, sealing
from privrag.engine.access import Access, PrivateAccess
from privrag.engine.amendment import Amendment, Progress, amend
from privrag.engine.directory import GROUP, USER, Entry, Member
from privrag.engine.head import Snapshot
from privrag.engine.state import State
from privrag.engine.store import Store
from privrag.errors import (
    AccessError,
    AuthenticationError,
    IntegrityError,
    InvalidValueError,
    NotFoundError,
)
from privrag.storage.tables import Tables

_MISSING = "a group that this vault owns is missing"
_admissions: WeakKeyDictionary[State, dict[bytes, bytes]] = WeakKeyDictionary()
"""For a group in memory: the digest of its entry that last let in the holder of each trapdoor."""


def _address(subject: bytes, generation: int, founder: identity.Identity) -> bytes:
    """A group's vault id commits to its owner, so nobody else can sign for that group."""
    context = sealing.context("group", subject, generation.to_bytes(8), founder.pin)
    return sealing.digest(context)[:16]


def _owner_context(entry: Entry) -> bytes:
    """Covers the whole entry, so the owner opens only a roster that the owner wrote."""
    return sealing.context("owner", replace(entry, owner_box=b"", signature=b"").digest)


def _roster_context(entry: Entry) -> bytes:
    return sealing.context("roster", replace(entry, signature=b"").digest)


def _signed(entry: Entry, key: bytes, owner: Snapshot) -> Entry:
    """The entry with the group's key sealed for the owner, and the owner's signature."""
    if (current := owner.entry.identities[-1]) not in entry.identities:
        entry = replace(entry, identities=(*entry.identities, current))
    entry = replace(entry, owner_box=sealing.seal(owner.key, key, _owner_context(entry)))
    return replace(entry, signature=identity.sign(owner.head.seeds[-1], _roster_context(entry)))


def _check_signature(entry: Entry) -> None:
    line = entry.identities
    if line and entry.vault == _address(entry.subject, entry.generation, line[0]):
        signer = identity.follow(line[0].pin, line)
        if identity.signed(signer, entry.signature, _roster_context(entry)):
            return
    raise IntegrityError("the group's roster was not written by its owner")


def key_as_owner(entry: Entry | None, owner: Snapshot) -> bytes:
    if entry is None or not entry.vault:
        raise IntegrityError(_MISSING)
    _check_signature(entry)
    if owner.entry.identities[-1] in entry.identities[:-1]:
        raise AuthenticationError("the vault that this group was opened through was re-keyed")
    return bytes(sealing.unseal(owner.key, entry.owner_box, _owner_context(entry)))


def create(amendment: Amendment, owner: Snapshot, name: str) -> None:
    subject = amendment.directory.subject(GROUP, owner.entry.name, name)
    taken = "this user owns a group of that name: open it, or pass exist_ok=True"
    generation, key = amendment.next_generation(subject, taken), sealing.new_key()
    if name in owner.head.groups:
        raise IntegrityError(_MISSING)
    entry = Entry(
        subject,
        generation,
        vault=_address(subject, generation, owner.entry.identities[-1]),
        name=name,
        scheme=owner.entry.scheme,
        owner=owner.entry.name,
    )
    amendment.create(_signed(entry, key, owner), key, [])
    amendment.update(owner, owner.entry, groups=[*owner.head.groups, name])


def erase(amendment: Amendment, owner: Snapshot, name: str) -> None:
    """Needs nothing of the group to verify, so a damaged one cannot hold its owner up."""
    if name not in owner.head.groups:
        raise NotFoundError("this user owns no group of that name")
    subject = amendment.directory.subject(GROUP, owner.entry.name, name)
    amendment.erase(amendment.entry(subject) or Entry(subject, 0))
    amendment.update(owner, owner.entry, groups=[n for n in owner.head.groups if n != name])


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


def members(store: Store, tables: Tables, group: Entry) -> dict[str, bool]:
    """Whether each member may write, by name."""
    users = ((user_behind(store, tables, member), member) for member in group.roster)
    return {user.name: member.write for user, member in users if user}


def rekey(amendment: Amendment, group: Snapshot, owner: Snapshot, roster: Iterable[Member]) -> None:
    """Give the group a new key, for each member's newest identity. Erased users drop out."""
    key = sealing.new_key()
    lines = [
        _line(group.entry, key, user, member.pin, member.write)
        for member in roster
        if (user := user_behind(amendment.store, amendment.tables, member))
    ]
    amendment.update(group, _with_roster(group.entry, lines, key, owner), key)


def _with_roster(entry: Entry, roster: list[Member], key: bytes, owner: Snapshot) -> Entry:
    had_writers = entry.had_writers or any(member.write for member in roster)
    revised = entry.revised(roster=tuple(roster), had_writers=had_writers)
    return _signed(revised, key, owner)


def _others(group: Snapshot, subject: bytes) -> list[Member]:
    return [member for member in group.entry.roster if member.subject != subject]


def grant(amendment: Amendment, group: Snapshot, owner: Snapshot, name: str, write: bool) -> None:
    """Lock the user first, or their re-keying or erasure may not report this group."""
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
        rekey(amendment, group, owner, [*others, line])
    elif not old or old.write != write:
        amendment.update(group, _with_roster(group.entry, [*others, line], group.key, owner))


def revoke(amendment: Amendment, group: Snapshot, owner: Snapshot, name: str) -> None:
    subject = amendment.directory.subject(USER, name)
    if group.entry.member(subject) is None:
        raise NotFoundError("that user is not a member of the group")
    amendment.expect(group)
    rekey(amendment, group, owner, _others(group, subject))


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
        self.state.openers.add(parent.state.subject)

    def open(self) -> None:
        """Tie the handle to today's group. An unchanged roster needs no second look."""
        admissions, trapdoor = _admissions.setdefault(self.state, {}), self.parent.trapdoor
        self.admitted = admissions.pop(trapdoor, None)
        entry = self.snapshot().entry
        self._vault, admissions[trapdoor] = entry.vault, entry.digest

    def key(self, entry: Entry | None) -> bytes:
        user = self.parent.state.snapshot
        self.parent.check_open()
        if user and entry and entry.vault and self._vault in (b"", entry.vault):
            if self.is_owner:
                return key_as_owner(entry, user)
            member = entry.member(user.entry.subject)
            for seed, own in zip(user.head.seeds, user.entry.identities, strict=True):
                if member and member.pin == own.pin:
                    _check_signature(entry)
                    context = _grant_context(entry, member.subject)
                    return identity.unwrap(member.grant, seed, context)
        raise AuthenticationError("there is no such group, or this user is not a member of it")

    def check_may_write(self, entry: Entry) -> None:
        member = entry.member(self.parent.state.subject)
        if not self.is_owner and not (member and member.write):
            raise AccessError("this member may only read the group: its owner can grant write=True")

    @contextmanager
    def amending(
        self, progress: Progress | None = None, user: str | None = None
    ) -> Iterator[tuple[Amendment, Snapshot, Snapshot]]:
        """An amendment, the group and its owner's vault. Those two and `user` are locked."""
        with self.store:
            if not self.is_owner:
                raise AccessError("only a group's owner may do this")
            with self.parent.state.mutex, amend(self.store, progress) as amendment:
                if user is not None:
                    amendment.lock(
                        self.parent.state.subject, amendment.directory.subject(USER, user)
                    )
                owner = self.parent.open_in(amendment)
                yield amendment, self.open_in(amendment), owner
