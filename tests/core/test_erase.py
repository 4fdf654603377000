"""Erasing a user, and what is left in backups."""

import pytest

from privrag import (
    AuthenticationError,
    GroupName,
    InvalidTypeError,
    InvalidValueError,
    Key,
    KnowledgeBase,
    NotFoundError,
    RollbackError,
)
from tests.support import notes
from tests.support.clients import another_host, dump, refusals, restore
from tests.support.holder import bytes_under, is_postgres
from tests.support.workers import Process, Thread, eventually, results

pytestmark = pytest.mark.usefixtures("small_pages")


def test_nothing_of_the_user_is_left(url, master, kb, key, scheme, tmp_path):
    notes.add(kb.create_vault("bob", key, scheme), "b")
    before = dump(url)
    vault = kb.create_vault("alice", key, scheme)
    for handle in (vault, vault.create_group("ward")):
        notes.add(handle, *notes.numbered("a", 20))
        handle.area("notes").put({"k": "v"})
    theirs = [row for table, rows in dump(url).items() for row in rows if row not in before[table]]
    samples = [row.get("sealed", row.get("texts", row.get("tag")))[-16:] for row in theirs]
    assert is_postgres(url) or all(map(bytes_under(tmp_path).__contains__, samples))

    with another_host(url, master) as operator:
        assert operator.erase("alice") == []
        assert is_postgres(url) or not any(map(bytes_under(tmp_path).__contains__, samples))
    after = dump(url)
    after["privrag_directory"] = [row for row in after["privrag_directory"] if row["vault"]]
    assert after == before
    assert kb.users() == ["bob"]
    with pytest.raises(AuthenticationError):
        kb.unlock("alice", key)
    with pytest.raises(NotFoundError):
        kb.erase("alice")


@pytest.mark.parametrize("where", ["here", "another process"])
@pytest.mark.parametrize("created_again", [False, True])
def test_open_handles_end(url, master, kb, vault, key, where, created_again):
    def erase(client):
        client.erase("alice")
        if created_again:
            notes.add(client.create_vault("alice", key).create_group("ward"), "new")

    def erase_elsewhere():
        with another_host(url, master) as other:
            erase(other)

    shared = kb.create_vault("bob", key).create_group("shared")
    shared.grant("alice", write=True)
    handles = [vault, vault.create_group("ward"), vault.group("shared", "bob")]
    areas = [handle.area("notes") for handle in handles]
    for handle, area in zip(handles, areas, strict=True):
        notes.add(handle, "a0")
        area.put({"k": "v"})
    erase(kb) if where == "here" else Process(erase_elsewhere).result()
    for handle, area in zip(handles, areas, strict=True):
        assert refusals(handle, area) == {AuthenticationError}
    assert notes.held(shared) == {"a0"}
    if created_again:
        fresh = kb.unlock("alice", key)
        assert (fresh.count(), fresh.areas(), notes.held(fresh.group("ward"))) == (0, [], {"new"})
        assert refusals(vault, areas[0]) == {AuthenticationError}


def test_the_plaintext_goes_at_once(kb, vault):
    for handle in (vault, vault.create_group("ward")):
        notes.add(handle, "a")
        assert notes.nearest(handle, "a") == "a"
    kb.erase("alice")
    assert kb.memory_used == 0


def test_a_backup_is_readable_until_the_old_master_is_destroyed(url, master, kb, vault, key):
    notes.add(vault, "a")
    backup, new_master = dump(url), Key.generate()
    kb.erase("alice")
    kb.rekey(new_master)
    live = dump(url)

    restore(url, backup)
    with another_host(url, master) as thief:
        assert notes.held(thief.unlock("alice", key)) == {"a"}
    with pytest.raises(AuthenticationError), another_host(url, new_master):
        pass
    restore(
        url,
        {table: backup[table] + live[table] for table in live}
        | {"privrag_stores": live["privrag_stores"]},
    )
    with another_host(url, new_master) as thief, pytest.raises(AuthenticationError):
        thief.unlock("alice", key)


def test_an_erased_vault_does_not_come_back_unnoticed(url, master, kb, vault, key):
    backup = dump(url)
    kb.erase("alice")
    restore(url, backup)
    with KnowledgeBase.open(url, master) as reopened, pytest.raises(RollbackError):
        reopened.unlock("alice", key)


@pytest.mark.parametrize("history", ["a reader", "a former writer"])
def test_a_group_that_others_use_is_not_lost_silently(url, kb, vault, key, history):
    bob, ward = kb.create_vault("bob", key), vault.create_group("ward")
    ward.grant("bob", write=history == "a former writer")
    opened = bob.group("ward", "alice")
    if history == "a former writer":
        notes.add(opened, "bob's")
        ward.revoke("bob")
    before = dump(url)
    with pytest.raises(InvalidValueError, match="groups=True"):
        kb.erase("alice")
    with pytest.raises(InvalidTypeError):
        kb.erase("alice", groups="no")
    assert dump(url) == before
    kb.erase("alice", groups=True)
    assert refusals(opened, opened.area("notes")) == {AuthenticationError}
    assert bob.groups() == [] and dump(url)["privrag_pages"] == []


def test_a_group_whose_readers_are_all_erased_is_the_owners_alone(kb, vault, key):
    kb.create_vault("bob", key)
    vault.create_group("ward").grant("bob")
    assert kb.erase("bob") == [GroupName("ward", "alice")]
    kb.erase("alice")
    assert kb.users() == []


def test_racing_writers_leave_nothing_behind(url, master, kb, vault, key):
    def write(handle):
        with pytest.raises(AuthenticationError):
            while True:
                handle.add(["text"], [[1, 0]])

    kb.create_vault("bob", key)
    ward = vault.create_group("ward")
    ward.grant("bob", write=True)
    with another_host(url, master) as other:
        handles = [other.unlock("alice", key), other.unlock("bob", key).group("ward", "alice")]
        writers = [Thread(write, handle) for handle in handles]
        eventually(lambda: vault.count() and ward.count())
        kb.erase("alice", groups=True)
        results(writers)
    rows = dump(url)
    assert rows["privrag_pages"] == [] and len(rows["privrag_heads"]) == 2  # public and bob
