"""The life of a private vault: its creation, its credentials, a new key, and its erasure."""

from contextlib import ExitStack
from functools import partial

from privrag import limits
from privrag.crypto import identity, sealing
from privrag.crypto.credentials import Credential
from privrag.engine import sharing
from privrag.engine.access import PrivateAccess
from privrag.engine.amendment import Progress, amend
from privrag.engine.cache import Cache
from privrag.engine.directory import GROUP, USER, Entry, new_trapdoor
from privrag.engine.store import Store
from privrag.errors import (
    AlreadyExistsError,
    AuthenticationError,
    InvalidValueError,
    NotFoundError,
)
from privrag.results import GroupName
from privrag.storage.tables import Tables

FIRST_LABEL = "default"


def create(access: PrivateAccess, credential: Credential, scheme: str) -> None:
    store, subject = access.store, access.state.subject
    taken = "this user has a vault: unlock it, or pass exist_ok=True"
    if (existing := store.entry(store.tables, subject)) and existing.vault:
        raise AlreadyExistsError(taken)  # before a slow credential is put to work
    vault, key, seed = sealing.new_address(), sealing.new_key(), sealing.new_key()
    trapdoor = new_trapdoor(credential, subject, vault, key)
    with amend(store) as amendment:
        entry = Entry(
            subject,
            amendment.next_generation(subject, taken),
            vault=vault,
            name=access.user,
            scheme=scheme,
            trapdoors={FIRST_LABEL: trapdoor},
            identities=(identity.identity_of(seed),),
        )
        amendment.create(entry, key, [seed])
    access.hold(trapdoor, key)


def add_credential(access: PrivateAccess, credential: Credential, label: str) -> None:
    known = access.snapshot()
    trapdoor = new_trapdoor(credential, known.entry.subject, known.entry.vault, known.key)
    with access.state.mutex, amend(access.store) as amendment:
        now = access.open_in(amendment)
        if now.key != known.key:
            raise AuthenticationError("the vault was re-keyed meanwhile: add the credential again")
        if label in now.entry.trapdoors:
            raise AlreadyExistsError("a credential has this label: remove it first")
        if len(now.entry.trapdoors) >= limits.CREDENTIALS:
            raise InvalidValueError(f"a vault may have at most {limits.CREDENTIALS} credentials")
        amendment.update(now, now.entry.revised(trapdoors={**now.entry.trapdoors, label: trapdoor}))


def remove_credential(access: PrivateAccess, label: str) -> None:
    with access.state.mutex:
        with amend(access.store) as amendment:
            now = access.open_in(amendment)
            trapdoors = dict(now.entry.trapdoors)
            if trapdoors.pop(label, None) is None:
                raise NotFoundError("no credential has this label")
            if not trapdoors:
                raise InvalidValueError("the last credential cannot be removed: add another first")
            amendment.update(now, now.entry.revised(trapdoors=trapdoors))
        if access.trapdoor not in trapdoors.values():
            access.hold(next(iter(trapdoors.values())), now.key)


def memberships(store: Store, tables: Tables, user: Entry) -> list[GroupName]:
    groups = store.entries(tables, GROUP)
    return sorted(GroupName(g.name, g.owner) for g in groups if sharing.is_member(user, g))


def rekey(
    access: PrivateAccess, credential: Credential, label: str, progress: Progress | None
) -> list[GroupName]:
    store, known = access.store, access.snapshot()
    key, seed = sealing.new_key(), sealing.new_key()
    trapdoor = new_trapdoor(credential, known.entry.subject, known.entry.vault, key)
    subject_of = partial(store.directory.subject, GROUP, access.user)
    with access.state.mutex, ExitStack() as held:
        # No other thread may meet a group's new entry with the owner's old key, or the reverse.
        states = [access.cache.state(subject_of(name)) for name in known.head.groups]
        for state in states:
            held.enter_context(state.mutex)
        with amend(store, progress) as amendment:
            now = access.open_in(amendment)
            as_owner = partial(sharing.key_as_owner, owner=now)
            groups = [amendment.open(subject_of(name), as_owner) for name in now.head.groups]
            amendment.expect(now, *groups)
            identities = (*now.entry.identities, identity.identity_of(seed, now.head.seeds[-1]))
            entry = now.entry.revised(trapdoors={label: trapdoor}, identities=identities)
            after = amendment.update(now, entry, key, seeds=[*now.head.seeds, seed])
            for group in groups:
                sharing.rekey(amendment, group, after, group.entry.roster)
            exposed = memberships(store, amendment.tables, entry)
        access.state.keys = {}
        access.hold(trapdoor, key)
        access.state.sync(store.tables, access.admit, None)
    access.cache.used(access.state)
    return exposed


def erase(cache: Cache, user: str, with_groups: bool) -> list[GroupName]:
    store = cache.store
    with amend(store) as amendment:

        def in_use(group: Entry) -> bool:
            return group.had_writers or bool(sharing.members(store, amendment.tables, group))

        entry = amendment.entry(store.directory.subject(USER, user))
        if entry is None or not entry.vault:
            raise NotFoundError("there is no such user")
        owned = [g for g in store.entries(amendment.tables, GROUP) if g.owner == user]
        if not with_groups and (shared := sum(map(in_use, owned))):
            raise InvalidValueError(
                f"this user owns {shared} group(s) that others use or have written to: have them "
                "copy what they need, then erase with groups=True"
            )
        left = memberships(store, amendment.tables, entry)
        for doomed in (entry, *owned):
            amendment.lock(doomed.subject)  # wait for its writers
            amendment.erase(doomed)
    for doomed in (entry, *owned):
        cache.end(doomed.subject, AuthenticationError, "this vault was erased")
    return left
