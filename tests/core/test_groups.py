"""Vaults that several users share."""

from dataclasses import replace
from threading import Event

import pytest

from privrag import (
    AccessError,
    AlreadyExistsError,
    AuthenticationError,
    ClosedError,
    GroupName,
    IntegrityError,
    InvalidTypeError,
    InvalidValueError,
    Key,
    NotFoundError,
    RollbackError,
    limits,
)
from privrag.crypto import identity, sealing
from privrag.engine import sharing
from privrag.engine.amendment import amend
from tests.support import notes
from tests.support.clients import another_host, dump, head_opens, refusals, restore, secrets_of
from tests.support.workers import Pause, Process, Thread, results

pytestmark = pytest.mark.usefixtures("small_pages")
BOB, CAROL, WARD = Key.generate(), Key.generate(), GroupName("ward", "alice")


@pytest.fixture
def bob(kb):
    return kb.create_vault("bob", BOB)


@pytest.fixture
def carol(kb):
    return kb.create_vault("carol", CAROL, "chain")


@pytest.fixture
def ward(vault, bob, carol):
    """Alice's group, with Bob as a reader."""
    group = vault.create_group("ward")
    notes.add(group, *notes.numbered("a", 12))
    group.area("notes").put({"k": "v"})
    group.grant("bob")
    return group


def test_an_offline_member_reads_with_their_own_credential(url, master, vault, key, ward, carol):
    with another_host(url, master) as other:
        other.unlock("alice", key).group("ward").grant("carol")
    with another_host(url, master) as other:
        member = other.unlock("carol", CAROL)
        assert member.groups() == vault.groups() == [WARD]
        assert member.group(*WARD).chunks() == ward.chunks()
        assert member.group(*WARD).members() == {"bob": False, "carol": False}


def test_members_only_read_unless_granted_more(url, ward, bob):
    opened, before = bob.group(*WARD), dump(url)
    area = opened.area("notes")
    assert refusals(opened, area) == {None, AccessError} and dump(url) == before
    ward.grant("bob", write=True)
    notes.add(opened, "bob's")
    assert notes.nearest(ward, "bob's") == "bob's"
    for attempt in (lambda: opened.grant("carol"), lambda: opened.revoke("bob"), opened.rekey):
        with pytest.raises(AccessError):
            attempt()
    with pytest.raises(NotFoundError):
        bob.erase_group("ward")
    ward.grant("bob", write=False)
    with pytest.raises(AccessError):
        area.clear()


def test_a_stranger_learns_nothing_though_the_group_is_in_memory(ward, bob, carol):
    opened, messages = bob.group(*WARD), set()
    assert notes.nearest(opened, "a0") == "a0"
    for name in (WARD, ("none", "alice"), ("ward", "nobody"), ("ward", None)):
        with pytest.raises(AuthenticationError) as raised:
            carol.group(*name)
        messages.add(str(raised.value))
    assert len(messages) == 1 and carol.groups() == []
    with pytest.raises(InvalidValueError):
        notes.nearest(carol, "a0", include=[opened])


def test_a_group_is_searched_only_when_named(ward, bob, carol):
    pushed = carol.create_group("ward")
    notes.add(pushed, "spam")
    pushed.grant("bob")
    notes.add(bob, "own")
    assert [hit.id for hit in bob.search(notes.vector("spam"), 50)] == ["own"]
    hits = bob.search(notes.vector("a0"), 50, include=[bob.group(*WARD)])
    assert {hit.id for hit in hits} == {"own", *notes.held(ward)} and hits[0].source == "ward"


@pytest.mark.parametrize("where", ["here", "another process"])
def test_revoking_ends_one_members_handles_only(url, master, key, ward, bob, carol, where):
    def revoke(group):
        group.revoke("bob")
        notes.add(group, "later")

    def revoke_elsewhere():
        with another_host(url, master) as other:
            revoke(other.unlock("alice", key).group("ward"))

    ward.grant("carol")
    ward.grant("bob", write=True)
    former, kept = bob.group(*WARD), carol.group(*WARD)
    area, leaked = former.area("notes"), secrets_of(former)
    assert notes.nearest(former, "a0") == "a0" and area.items() == {"k": "v"}
    revoke(ward) if where == "here" else Process(revoke_elsewhere).result()
    assert notes.nearest(kept, "later") == "later"
    assert refusals(former, area) == {AuthenticationError}
    with pytest.raises(AuthenticationError):
        notes.nearest(bob, "later", include=[former])
    assert not head_opens(url, leaked)
    assert bob.groups() == [] and kept.members() == {"carol": False}
    assert kept.chunks() == ward.chunks() and kept.area("notes").items() == {"k": "v"}


def test_undoing_a_revocation_in_the_database_is_noticed(url, ward):
    backup = dump(url)
    ward.revoke("bob")
    restore(url, backup)
    with pytest.raises(RollbackError):
        notes.add(ward, "later")


def test_each_users_handles_end_on_their_own(kb, vault, ward, bob, carol):
    ward.grant("carol")
    bobs, carols = bob.group(*WARD), carol.group(*WARD)
    for end, ended in [(lambda: kb.lock("alice"), ward), (bob.close, bobs)]:
        end()
        assert refusals(ended, ended.area("notes")) == {ClosedError}
        assert notes.nearest(carols, "a0") == "a0"
    carols.close()
    assert carol.group(*WARD).count() == 12


@pytest.mark.parametrize("remedy", ["rekey", "grant"])
def test_a_rekeyed_member_stays_and_the_owner_closes_the_leak(url, kb, ward, bob, remedy):
    opened, old, reports = bob.group(*WARD), secrets_of(bob), []
    leaked = secrets_of(opened)
    assert bob.rekey(Key.generate()) == bob.rekey(BOB) == [WARD]
    assert opened.count() == 12 and head_opens(url, leaked)
    arguments = ["bob"] if remedy == "grant" else []
    getattr(ward, remedy)(*arguments, progress=lambda *report: reports.append(report))

    assert reports[-1] == (13, 13) and not head_opens(url, leaked)
    assert opened.chunks() == kb.unlock("bob", BOB).group(*WARD).chunks() == ward.chunks()
    entry = secrets_of(ward).entry
    context = sharing._grant_context(entry, old.entry.subject)
    assert identity.unwrap(entry.roster[0].grant, secrets_of(bob).head.seeds[-1], context)
    with pytest.raises(IntegrityError):
        identity.unwrap(entry.roster[0].grant, old.head.seeds[-1], context)


def test_a_user_erased_and_created_again_is_no_member(url, kb, ward, bob):
    ward.grant("bob", write=True)
    notes.add(bob.group(*WARD), "bob's")
    leaked = secrets_of(ward)
    assert kb.erase("bob") == [WARD]
    again = kb.create_vault("bob", BOB)
    for _ in ("before the group is re-keyed", "and after"):
        assert ward.members() == {} and again.groups() == []
        with pytest.raises(AuthenticationError):
            again.group(*WARD)
        ward.rekey()
    ward.grant("bob")
    assert "bob's" in notes.held(again.group(*WARD)) and not head_opens(url, leaked)


def test_granting_to_an_erased_members_namesake_rekeys(url, kb, ward):
    leaked = secrets_of(ward)
    kb.erase("bob")
    again = kb.create_vault("bob", BOB)
    ward.grant("bob")
    assert again.group(*WARD).count() == 12 and not head_opens(url, leaked)


@pytest.mark.parametrize("gone", ["the group", "its owner"])
def test_a_new_group_of_the_same_name_is_another_group(url, master, kb, key, ward, bob, gone):
    opened = bob.group(*WARD)
    assert opened.count() == 12
    with another_host(url, master) as other:
        if gone == "the group":
            other.unlock("alice", key).erase_group("ward")
        else:
            other.erase("alice", groups=True)
        assert dump(url)["privrag_pages"] == []
        successor = other.create_vault("alice", key, exist_ok=True).create_group("ward")
        assert successor.members() == {}
        successor.grant("bob")
    for handle in (opened, ward):
        assert refusals(handle, handle.area("notes")) == {AuthenticationError}
    assert bob.group(*WARD).count() == 0


def test_refusals_change_nothing(url, vault, ward, monkeypatch):
    before = dump(url)
    monkeypatch.setattr(limits, "MEMBERS", 1)
    for error, attempt in [
        (InvalidValueError, lambda: vault.create_group("private")),
        (InvalidValueError, lambda: vault.create_group("public")),
        (AlreadyExistsError, lambda: vault.create_group("ward")),
        (NotFoundError, lambda: vault.erase_group("none")),
        (NotFoundError, lambda: ward.grant("nobody")),
        (NotFoundError, lambda: ward.revoke("carol")),
        (InvalidValueError, lambda: ward.grant("alice")),
        (InvalidValueError, lambda: ward.grant("carol")),
        (InvalidTypeError, lambda: ward.grant("bob", write="no")),
    ]:
        with pytest.raises(error):
            attempt()
    ward.grant("bob")
    assert vault.create_group("ward", exist_ok=True).count() == 12 and dump(url) == before


@pytest.mark.parametrize("edit", ["write", "add", "signer", "endorsed signer"])
def test_only_the_owner_writes_the_roster(url, master, vault, key, ward, bob, carol, edit):
    """Bob has the master credential and the group's key, so he can seal an entry and a head."""
    group, own, opened = secrets_of(bob.group(*WARD)), secrets_of(bob), bob.group(*WARD)
    entry, accomplice, seed = group.entry, secrets_of(carol).entry, own.head.seeds[-1]
    line = sharing._line(entry, group.key, accomplice, accomplice.identities[-1].pin, True)
    roster = (entry.roster[0]._replace(write=True),) if edit == "write" else (*entry.roster, line)
    forged = entry.revised(roster=roster)
    if "signer" in edit:
        kept = entry.identities if edit == "endorsed signer" else ()
        forged = replace(forged, identities=(*kept, identity.identity_of(seed, seed)))
        forged = replace(forged, signature=identity.sign(seed, sharing._roster_context(forged)))
    with another_host(url, master) as other, amend(other._store) as amendment:
        amendment.update(group, forged)

    for handle in (ward, opened):
        assert refusals(handle, handle.area("notes")) == {IntegrityError}
    for attempt in (ward.rekey, lambda: ward.grant("carol"), lambda: vault.rekey(key)):
        with pytest.raises(IntegrityError):
            attempt()
    vault.erase_group("ward")
    assert vault.rekey(key) == [] and bob.groups() == []


def test_a_members_swapped_public_key_gets_no_group_key(url, master, ward, bob):
    entry, seed = secrets_of(bob).entry, sealing.new_key()
    planted = identity.identity_of(seed, seed)
    for identities in ((planted,), (*entry.identities, planted)):
        with another_host(url, master) as other, amend(other._store) as amendment:
            amendment.put(entry.revised(identities=identities))
        for attempt in (ward.rekey, lambda: ward.grant("bob", write=True)):
            with pytest.raises(IntegrityError, match="pinned"):
                attempt()
    ward.revoke("bob")
    assert ward.members() == {}


@pytest.mark.parametrize("change", ["rekey", "erase"])
def test_a_grant_in_flight_is_reported(url, master, ward, monkeypatch, change):
    """Otherwise the group's key would go to a leaked identity, and nobody be told."""
    with another_host(url, master) as other:
        member, pause, finished = other.unlock("carol", CAROL), Pause(), Event()

        def leave():
            exposed = member.rekey(CAROL) if change == "rekey" else other.erase("carol")
            finished.set()
            return exposed

        monkeypatch.setattr(identity, "wrap", pause.after(identity.wrap))
        granting = Thread(ward.grant, "carol")
        with pause:
            leaving = Thread(leave)
            assert not finished.wait(0.3)
        assert results([granting, leaving]) == [None, [WARD]]


def test_an_owners_rekeying_in_mid_read_is_not_taken_for_tampering(
    url, master, key, ward, monkeypatch
):
    parent, pause = ward._access.parent, Pause()
    with another_host(url, master) as other:
        owner = other.unlock("alice", key)
        notes.add(owner.group("ward"), "news")
        monkeypatch.setattr(parent, "_bring_up_to", pause.after(parent._bring_up_to))
        reader = Thread(ward.count)
        with pause:
            owner.rekey(Key.generate())
        with pytest.raises(AuthenticationError):
            reader.result()


def test_owners_who_grant_to_each_other_do_not_deadlock(url, master, ward):
    def toggle(group, user):
        for write in [True, False] * 5 + [True]:
            group.grant(user, write)
        return group.members()

    with another_host(url, master) as other:
        lab = other.unlock("bob", BOB).create_group("lab")
        rosters = results([Thread(toggle, ward, "bob"), Thread(toggle, lab, "alice")])
    assert rosters == [{"bob": True}, {"alice": True}]


@pytest.mark.parametrize("change", ["revoke", "erase"])
def test_having_opened_a_group_once_is_no_pass(url, master, kb, key, ward, bob, change):
    assert bob.group(*WARD).count() == bob.group(*WARD).count() == 12
    with another_host(url, master) as other:
        if change == "revoke":
            other.unlock("alice", key).group("ward").revoke("bob")
        else:
            other.erase("bob")
    with pytest.raises(AuthenticationError):
        kb.create_vault("bob", BOB, exist_ok=True).group(*WARD)
