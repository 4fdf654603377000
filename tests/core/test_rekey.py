"""New keys for a vault and for the knowledge base, and that every such change is atomic."""

import os
import signal
import tracemalloc
from contextlib import contextmanager, suppress
from itertools import count
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from privrag import (
    AuthenticationError,
    ClosedError,
    GroupName,
    IntegrityError,
    Key,
    KnowledgeBase,
    RollbackError,
    StorageError,
)
from tests.support import notes
from tests.support.clients import another_host, dump, head_opens, refusals, restore, secrets_of
from tests.support.workers import FORK, PATIENCE, Process, Thread, eventually, results

NEW = Key.generate()


@pytest.fixture
def world(kb, vault, key, scheme, small_pages):
    """Alice owns the ward, where Bob writes and Carol reads, and is a member of Bob's lab."""
    bob, ward = kb.create_vault("bob", key, scheme), vault.create_group("ward")
    kb.create_vault("carol", key, scheme)
    bob.create_group("lab").grant("alice")
    ward.grant("bob", write=True)
    ward.grant("carol")
    vault.add_credential(Key.generate(), "spare")
    for handle in (vault, ward, kb.public):
        notes.add(handle, *notes.numbered("a", 12))
        handle.delete(["a3"])
        handle.area("notes").put({"k": "v"})
    return SimpleNamespace(kb=kb, alice=vault, bob=bob, ward=ward)


def contents(*handles):
    return [(handle.chunks(), handle.area("notes").items()) for handle in handles]


def stored_boxes(url, *handles):
    vaults = [secrets_of(handle).entry.vault for handle in handles]
    pages = [row for row in dump(url)["privrag_pages"] if row["vault"] in vaults]
    return {row[column] for row in pages for column in ("address", "vectors", "texts")}


def test_everything_is_sealed_again_under_new_keys(url, master, world, key):
    own, reports = (world.alice, world.ward), []
    data, boxes, leaked = contents(*own), stored_boxes(url, *own), list(map(secrets_of, own))
    assert all(head_opens(url, secrets) for secrets in leaked)
    exposed = world.alice.rekey(NEW, "fresh", progress=lambda *report: reports.append(report))

    assert exposed == [GroupName("lab", "bob")]
    assert reports[-1] == (24, 24) and reports == sorted(reports) and len(reports) > 4
    assert not boxes & stored_boxes(url, *own)
    assert not any(head_opens(url, secrets) for secrets in leaked)
    assert secrets_of(world.alice).entry.identities[-1] not in leaked[0].entry.identities
    assert contents(*own) == data
    notes.add(world.alice, "later")
    with another_host(url, master) as other:
        alice = other.unlock("alice", NEW)
        assert alice.credentials() == ["fresh"] and alice.group("lab", "bob").count() == 0
        assert contents(alice, other.unlock("carol", key).group("ward", "alice")) == contents(*own)
        alice.verify()
        alice.group("ward").verify()


@pytest.mark.parametrize("where", ["here", "another process"])
def test_old_credentials_and_other_handles_stop_working(url, master, world, key, where):
    def rekey_elsewhere():
        with another_host(url, master) as other:
            other.unlock("alice", key).rekey(NEW)

    old = world.kb.unlock("alice", key)
    doomed = [(h, h.area("notes")) for h in (old, old.group("ward"), old.group("lab", "bob"))]
    members = world.bob.group("ward", "alice")
    data = contents(old, members)
    world.alice.rekey(NEW) if where == "here" else Process(rekey_elsewhere).result()
    with pytest.raises(AuthenticationError):
        world.kb.unlock("alice", key)
    for _ in ("before the vault is unlocked again", "and after"):
        assert {error for pair in doomed for error in refusals(*pair)} == {AuthenticationError}
        assert contents(world.kb.unlock("alice", NEW), members) == data


def test_no_mix_of_a_backup_and_the_database_reads_later_writes(url, master, world, key):
    backup = dump(url)
    world.alice.rekey(NEW)
    notes.add(world.alice, "later")
    live = dump(url)
    for old_tables in (
        [],
        ["directory"],
        ["directory", "heads"],
        ["directory", "heads", "history"],
    ):
        restore(url, live | {f"privrag_{name}": backup[f"privrag_{name}"] for name in old_tables})
        with (
            another_host(url, master) as thief,
            pytest.raises(IntegrityError if old_tables else AuthenticationError),
        ):
            thief.unlock("alice", key).chunks()
    restore(url, backup)
    with pytest.raises(RollbackError):
        world.kb.unlock("alice", key)


def test_a_replayed_page_is_not_sealed_again(url, world):
    backup = {row["address"]: row for row in dump(url)["privrag_pages"]}
    world.alice.delete(["a0"])
    pages = [backup.get(row["address"], row) for row in dump(url)["privrag_pages"]]
    restore(url, {"privrag_pages": pages})
    before = dump(url)
    with pytest.raises(IntegrityError):
        world.alice.rekey(NEW)
    assert dump(url) == before


def test_a_new_master_needs_no_users_credential(url, master, world, key):
    handles = (world.alice, world.ward, world.kb.public)
    data, private, before = contents(*handles), stored_boxes(url, *handles[:2]), dump(url)
    leaked, reports = secrets_of(world.kb.public), []
    world.kb.erase("carol")
    world.kb.rekey(NEW, progress=lambda *report: reports.append(report))

    assert reports[-1] == (12, 12) and not head_opens(url, leaked)
    assert stored_boxes(url, *handles[:2]) == private and contents(*handles) == data
    locators = [
        {row["locator"] for row in rows["privrag_directory"]} for rows in (before, dump(url))
    ]
    assert len(locators[0]) == len(locators[1]) and not locators[0] & locators[1]
    with pytest.raises(AuthenticationError):
        KnowledgeBase.open(url, master)
    with another_host(url, NEW) as other:
        ward = other.unlock("bob", key).group("ward", "alice")
        assert contents(other.unlock("alice", key), ward, other.public) == data
        assert other.users() == ["alice", "bob"]
    restore(url, before)
    with pytest.raises(RollbackError):
        KnowledgeBase.open(url, master)


def test_other_clients_are_told_to_open_again(url, master, world, key):
    with another_host(url, master) as other:
        other.rekey(NEW)
    kb, before = world.kb, dump(url)
    for attempt in (
        lambda: notes.nearest(world.alice, "a0"),
        lambda: notes.add(world.alice, "late"),
        lambda: notes.add(world.ward, "late"),
        lambda: notes.add(kb.public, "late"),
        lambda: kb.create_vault("dave", key),
        lambda: kb.erase("carol"),
        lambda: kb.rekey(master),
        lambda: world.alice.rekey(NEW),
        lambda: world.ward.revoke("bob"),
        kb.users,
    ):
        with pytest.raises(ClosedError, match="open it again"):
            attempt()
    assert dump(url) == before
    with KnowledgeBase.open(url, NEW) as reopened:
        assert reopened.unlock("alice", key).count() == 11


def test_rekeying_holds_a_few_pages_at_a_time(vault):
    vault.add(["x" * 1000] * 4000, np.ones((4000, 1000), np.float32))  # 20 MB
    tracemalloc.start()
    try:
        vault.rekey(NEW)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_work_in_other_threads_and_hosts_goes_on_and_none_is_lost(url, master, world, key):
    stop = Event()

    def write(handle, prefix):
        written = []
        while not (stop.is_set() and written):
            written += notes.add(handle, f"{prefix}{len(written)}")
            assert notes.nearest(handle, written[-1], public=False) == written[-1]
        return written

    with another_host(url, master) as other:
        handles = [world.alice, world.ward, other.unlock("bob", key).group("ward", "alice")]
        writers = [Thread(write, *pair) for pair in zip(handles, "xyz", strict=True)]
        try:
            for _ in range(3):
                world.alice.rekey(Key.generate())
                world.ward.revoke("carol")
                world.ward.grant("carol")
        finally:
            stop.set()
        x, y, z = results(writers)
    assert notes.held(world.alice) >= {*x} and notes.held(world.ward) >= {*y, *z}
    world.alice.verify()
    world.ward.verify()


def test_a_new_master_loses_no_racing_write_or_user(url, master, world, key):
    done = {"users": [], "public": [], "private": []}

    def repeat(job, name):
        with pytest.raises(ClosedError):
            for number in count():
                job(f"n{number}")
                done[name].append(f"n{number}")

    with another_host(url, master) as other:
        alice = other.unlock("alice", key)
        racers = [
            Thread(repeat, lambda name: other.create_vault(name, key), "users"),
            Thread(repeat, lambda name: notes.add(other.public, name), "public"),
            Thread(repeat, lambda name: notes.add(alice, name), "private"),
        ]
        eventually(lambda: all(done.values()))
        world.kb.rekey(NEW)
        results(racers)
    assert set(world.kb.users()) == {"alice", "bob", "carol", *done["users"]}
    assert notes.held(world.kb.public) >= {*done["public"]}
    assert notes.held(world.alice) >= {*done["private"]}


OPERATIONS = {
    "create_vault": lambda w: w.kb.create_vault("dave", NEW),
    "add_credential": lambda w: w.alice.add_credential(NEW, "new"),
    "remove_credential": lambda w: w.alice.remove_credential("default"),
    "vault.rekey": lambda w: w.alice.rekey(NEW),
    "kb.rekey": lambda w: w.kb.rekey(NEW),
    "erase": lambda w: w.kb.erase("alice", groups=True),
    "create_group": lambda w: w.alice.create_group("new"),
    "grant": lambda w: w.ward.grant("carol", write=True),
    "revoke": lambda w: w.ward.revoke("bob"),
    "group.rekey": lambda w: w.ward.rekey(),
    "erase_group": lambda w: w.alice.erase_group("ward"),
}


def at_every_step(kb, hook):
    """Call the hook before each statement of a transaction and on both sides of its commit."""
    database = kb._store.database
    begin = type(database).transaction

    @contextmanager
    def transaction():
        with begin(database) as opened:
            run = opened.run
            opened.run = lambda *arguments: hook("statement") or run(*arguments)
            yield opened
            hook("before commit")
        hook("after commit")

    database.transaction = transaction


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_failure_at_any_statement_leaves_the_old_state(url, world, name):
    def hook(moment):
        if moment != "after commit" and next(steps) == failing:
            raise StorageError("injected")

    handles = (world.alice, world.ward, world.kb.public)
    rows, data = dump(url), contents(*handles)
    at_every_step(world.kb, hook)
    for failing in count():  # noqa: B007
        steps = count()
        with suppress(StorageError):
            OPERATIONS[name](world)
            break
        assert dump(url) == rows and contents(*handles) == data
    assert failing > 4 and next(steps) == failing and dump(url) != rows


@pytest.mark.parametrize("name", ["vault.rekey", "kb.rekey", "revoke", "erase"])
def test_a_kill_leaves_the_old_state_or_the_new(url, master, world, key, name):
    def crash(fatal):
        at_every_step(world.kb, lambda at: at == fatal and os.kill(os.getpid(), signal.SIGKILL))
        OPERATIONS[name](world)

    rows, data = dump(url), contents(world.alice, world.ward, world.kb.public)
    for moment in ("before commit", "after commit"):
        child = FORK.Process(target=crash, args=[moment])
        child.start()
        child.join(PATIENCE)
        assert child.exitcode == -signal.SIGKILL
        assert (dump(url) == rows) == (moment == "before commit")
    with KnowledgeBase.open(url, NEW if name == "kb.rekey" else master) as kb:
        if name == "erase":
            assert kb.users() == ["bob", "carol"] and kb.unlock("carol", key).groups() == []
        else:
            alice = kb.unlock("alice", NEW if name == "vault.rekey" else key)
            assert contents(alice, alice.group("ward"), kb.public) == data
            assert ("bob" in alice.group("ward").members()) == (name != "revoke")


def test_raising_from_progress_cancels(url, world):
    def cancel(done, total):
        if done == total:
            raise KeyboardInterrupt

    before = dump(url)
    with pytest.raises(KeyboardInterrupt):
        world.alice.rekey(NEW, progress=cancel)
    assert dump(url) == before and world.ward.count() == 11


def test_an_error_after_the_commit_says_that_the_change_was_made(world, monkeypatch):
    def full():
        raise StorageError("disk full")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="change was made"):
        patch.setattr(world.kb._store.checkpoints.database, "transaction", full)
        world.alice.rekey(NEW)
    assert world.kb.unlock("alice", NEW).count() == 11
