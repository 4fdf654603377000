"""An older state raises RollbackError for whoever has seen a newer one. Honest use never does."""

import os
import shutil
from contextlib import ExitStack
from unittest.mock import DEFAULT, patch

import pytest

from privrag import (
    AlreadyExistsError,
    AuthenticationError,
    ClosedError,
    IntegrityError,
    Key,
    KnowledgeBase,
    PrivRAGError,
    RollbackError,
)
from tests.support.holder import holding, is_postgres
from tests.support.notes import add, held, nearest, numbered
from tests.support.workers import FORK, PATIENCE, Process, results, rounds


@pytest.fixture
def holder(kb, url):
    with holding(url) as opened:
        yield opened


@pytest.fixture
def host(url, master, tmp_path):
    """Opens a client: with the checkpoints of `kb`, or with those of a named other host."""
    with ExitStack() as stack:
        yield lambda name=None, master=master: stack.enter_context(
            KnowledgeBase.open(url, master, state_dir=name and tmp_path / name)
        )


def noticed():
    return pytest.raises(RollbackError, match=r"KnowledgeBase\.accept_restore")


CHANGES = {
    "add": lambda kb, vault, key: add(vault, "new"),
    "delete": lambda kb, vault, key: vault.delete(["a"]),
    "clear": lambda kb, vault, key: vault.clear(),
    "area": lambda kb, vault, key: vault.area("side").put({"key": 1}),
    "credential": lambda kb, vault, key: vault.remove_credential("spare"),
    "rekey": lambda kb, vault, key: vault.rekey(key),
    "erase": lambda kb, vault, key: kb.erase("alice"),
    "erase and create": lambda kb, vault, key: (kb.erase("alice"), kb.create_vault("alice", key)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_older_copy_is_noticed(kb, vault, key, holder, host, change):
    add(vault, "a", "b")
    vault.add_credential(Key.generate(), "spare")
    old = holder.dump()
    CHANGES[change](kb, vault, key)
    holder.load(old)
    for client in (kb, host()):
        with noticed():
            client.unlock("alice", key)
        with noticed():
            client.create_vault("alice", key, exist_ok=True)
    if "erase" not in change:
        for use in (vault.count, vault.verify, vault.clear, lambda: nearest(vault, "a")):
            with noticed():
                use()
    assert holder.dump() == old


def test_an_open_handle_notices_what_another_worker_saw(kb, vault, key, holder, host):
    add(vault, "a", "b")
    add(kb.public, "p")
    old = holder.dump()
    worker = host()
    worker.unlock("alice", key).delete(["a"])
    worker.public.delete(["p"])
    holder.load(old)
    for handle in (vault, kb.public):
        with noticed():
            held(handle)


@pytest.mark.parametrize("mishap", ["stops after its commit", "lock file removed"])
def test_a_checkpoint_in_memory_does_not_hide_a_later_one(key, holder, host, tmp_path, mishap):
    vault, worker = host("shared").create_vault("bob", key), host("shared").unlock("bob", key)
    add(vault, "a", "b")
    assert held(vault) == held(worker) == {"a", "b"}
    assert held(vault) == {"a", "b"}
    old = holder.dump()
    if mishap == "lock file removed":
        (tmp_path / "shared" / "checkpoints.db-lock").unlink()
        worker.delete(["a"])
    else:
        stopping = patch("os.pwrite", wraps=os.pwrite, side_effect=[DEFAULT, KeyboardInterrupt])
        with stopping, pytest.raises(KeyboardInterrupt):
            worker.delete(["a"])
    holder.load(old)
    with noticed():
        held(vault)


def test_a_new_process_notices(kb, vault, url, master, key, holder):
    old = holder.dump()
    add(vault, "a")
    holder.load(old)
    holder.close()
    kb.close()

    def new_process():
        with KnowledgeBase.open(url, master) as kb, noticed():
            kb.unlock("alice", key)

    Process(new_process).result()


def test_a_client_that_only_read_notices(vault, key, holder, host):
    reader = host("reader").unlock("alice", key)
    old = holder.dump()
    add(vault, "a")
    assert nearest(reader, "a") == "a"
    holder.load(old)
    with noticed():
        host("reader").unlock("alice", key)


def test_one_vault_rolled_back_leaves_the_others_usable(kb, vault, key, holder, host):
    add(vault, "a", "b")
    old = holder.dump()
    own = old["privrag_pages"][0]["vault"]
    vault.delete(["a"])
    add(kb.create_vault("bob", key), "his")
    holder.load(
        {
            table: [row for row in rows if row.get("vault") != own]
            + [row for row in old[table] if row.get("vault") == own]
            for table, rows in holder.dump().items()
        }
    )
    with noticed():
        host().unlock("alice", key)
    assert nearest(host().unlock("bob", key), "his") == "his"


@pytest.mark.parametrize("later_writes", [1, 2, 9])
def test_a_rollback_that_another_writer_overtook(vault, key, holder, host, later_writes):
    add(vault, "a", "b")
    old = holder.dump()
    vault.delete(["a"])
    new = holder.dump()
    holder.load(old)
    unaware = host("unaware").unlock("alice", key)
    for id_ in numbered("later", later_writes):
        add(unaware, id_)
    for history in ([], new["privrag_history"]):  # the true history does not help the holder
        holder.load({"privrag_history": history + holder.rows("privrag_history")})
        for use in (vault.chunks, lambda: host().unlock("alice", key)):
            with noticed():
                use()


def test_a_vanished_vault_is_no_fresh_start(kb, key, scheme, holder, host):
    old = holder.dump()
    kb.create_vault("alice", key, scheme)
    holder.load(old)
    for use in (host().users, lambda: host().create_vault("alice", key), lambda: kb.erase("alice")):
        with noticed():
            use()


def test_the_public_corpus_rolled_back(kb, vault, key, holder, host):
    add(kb.public, "withdrawn")
    old = holder.dump()
    kb.public.clear()
    holder.load(old)
    for handle in (vault, host().unlock("alice", key)):
        with noticed():
            nearest(handle, "withdrawn")


def test_a_revocation_rolled_back(kb, vault, key, holder, host):
    kb.create_vault("bob", key)
    (ward := vault.create_group("ward")).grant("bob")
    old = holder.dump()
    ward.revoke("bob")
    holder.load(old)
    with noticed():
        add(ward, "not for bob")
    with noticed():
        add(host().unlock("alice", key).group("ward"), "not for bob")


def test_the_store_secret_rolled_back(kb, holder, host):
    old = holder.dump()
    kb.rekey(new_master := Key.generate())
    host("other", new_master)
    holder.load(old)
    for name in (None, "other"):
        with noticed():
            host(name)
    with pytest.raises(PrivRAGError, match="open it again"):
        add(kb.public, "p")


def test_another_knowledge_base_put_in_its_place(kb, master, holder, host, tmp_path):
    KnowledgeBase.create(other := str(tmp_path / "other.db"), master).close()
    with holding(other) as source:
        holder.load(source.dump())
    with noticed():
        host()


@pytest.mark.parametrize("swap", [shutil.copy, os.replace, "link"])
def test_an_older_sqlite_file(tmp_path, master, key, swap):
    path, backup = tmp_path / "kb.db", tmp_path / "backup.db"
    with KnowledgeBase.create(path, master) as kb:
        add(kb.create_vault("alice", key), "a")
    shutil.copy(path, backup)
    with KnowledgeBase.open(path, master) as kb:
        kb.unlock("alice", key).clear()
    if swap == "link":
        path.unlink()
        path.symlink_to(backup)
    else:
        swap(backup, path)
    with KnowledgeBase.open(path, master) as kb, noticed():
        kb.unlock("alice", key)


def test_an_older_copy_in_another_postgresql_schema(postgres, master, key):
    url = postgres.new_url()
    with holding(url) as holder:
        ((schema,),) = holder.run("SELECT current_schema()")
        url = url.replace(schema, f"first_{schema},{schema}")
        with KnowledgeBase.create(url, master) as kb:
            vault, old = kb.create_vault("alice", key), holder.dump()
            add(vault, "a")
        holder.load(old)
        holder.run(f"ALTER SCHEMA {schema} RENAME TO first_{schema}")
    with KnowledgeBase.open(url, master) as kb, noticed():
        kb.unlock("alice", key)


def test_one_host_accepts_a_restore_for_all(vault, url, master, key, holder, host, tmp_path):
    add(vault, "a")
    backup, names = holder.dump(), [None, "second", "third"]
    for name in names:
        add(host(name).unlock("alice", key), f"lost on {name}")
        host(name).create_vault(f"lost on {name}", key)
    holder.load(backup)
    KnowledgeBase.accept_restore(url, master, state_dir=tmp_path / "administrator")
    accepted = holder.dump()
    with pytest.raises(PrivRAGError, match="open it again"):
        add(vault, "through a handle from before")
    for name in names:
        assert host(name).users() == ["alice"]
        add(host(name).unlock("alice", key), f"after on {name}")
    assert held(host().unlock("alice", key)) == {"a", *(f"after on {name}" for name in names)}
    for older in (accepted, backup):  # it was an act, not a setting
        holder.load(older)
        for name in names:
            with noticed():
                host(name).unlock("alice", key)


def test_the_same_backup_restored_twice(vault, url, master, key, holder, host, tmp_path):
    backup = holder.dump()
    for attempt in ("first", "second"):
        holder.load(backup)
        KnowledgeBase.accept_restore(url, master, state_dir=tmp_path / attempt)
        add(restored := host().unlock("alice", key), attempt)
        assert held(restored) == {attempt}


def test_a_restore_from_before_a_new_master(kb, vault, url, master, key, holder, host):
    add(vault, "a")
    backup = holder.dump()
    kb.rekey(Key.generate())
    holder.load(backup)
    KnowledgeBase.accept_restore(url, master)
    assert held(host().unlock("alice", key)) == {"a"}


def test_accepting_a_restore_accepts_no_damage(vault, url, master, key, holder, host):
    add(vault, "a")
    holder.load({"privrag_pages": []})
    KnowledgeBase.accept_restore(url, master)
    with pytest.raises(IntegrityError):
        host().unlock("alice", key).chunks()


def test_a_deleted_database_can_be_created_again(url, master, key, tmp_path):
    for _ in range(2):
        with KnowledgeBase.create(url, master) as kb:
            add(kb.create_vault("alice", key), "a")
        with KnowledgeBase.open(url, master) as kb:
            assert held(kb.unlock("alice", key)) == {"a"}
        if is_postgres(url):
            with holding(url) as holder:
                holder.run(f"DROP TABLE {', '.join(holder.tables())}")
        else:
            os.remove(url)


def test_a_host_that_was_away_follows_honest_changes(kb, vault, key, host):
    away = host("away")
    for change in ["add", "rekey", "erase and create", "area", "erase and create"]:
        away.unlock("alice", key).verify()
        CHANGES[change](kb, kb.unlock("alice", key), key)
        add(kb.unlock("alice", key), change)
        assert change in held(away.unlock("alice", key))


def test_a_new_master_on_another_host_is_no_rollback(kb, vault, key, host):
    other = host("other")
    theirs = other.unlock("alice", key)
    kb.rekey(new_master := Key.generate())
    add(vault, "a")
    for use in (other.users, theirs.chunks, theirs.clear, lambda: other.unlock("alice", key)):
        with pytest.raises(ClosedError, match="open it again"):
            use()
    assert held(host("other", new_master).unlock("alice", key)) == {"a"}


@pytest.mark.parametrize("exist_ok", [True, False])
@pytest.mark.parametrize("hosts", [1, 4])
def test_workers_that_all_start_by_creating(url, master, key, tmp_path, hosts, exist_ok):
    barrier, collections = FORK.Barrier(4), numbered("c", rounds(2))

    def worker(number):
        won = 0
        for collection in collections:
            options = {"collection": collection, "state_dir": tmp_path / f"host{number % hosts}"}
            barrier.wait(PATIENCE)
            try:
                kb = KnowledgeBase.create(url, master, exist_ok=exist_ok, **options)
                won += 1
            except AlreadyExistsError:
                kb = KnowledgeBase.open(url, master, **options)
            with kb:
                add(vault := kb.create_vault("alice", key, exist_ok=True), f"w{number}")
                barrier.wait(PATIENCE)
                assert held(vault) == set(numbered("w", 4))
        return won

    won = results(Process(worker, number) for number in range(4))
    assert sum(won) == len(collections) * (4 if exist_ok else 1)


@pytest.mark.parametrize("hosts", [1, 3])
def test_erasing_and_creating_beside_writers_is_no_rollback(
    vault, url, master, key, scheme, tmp_path, hosts
):
    finished = FORK.Event()

    def client(number):
        return KnowledgeBase.open(url, master, state_dir=tmp_path / f"host{number % hosts}")

    def eraser():
        with client(0) as kb:
            for _ in range(rounds(6)):
                kb.erase("alice")
                add(fresh := kb.create_vault("alice", key, scheme), "first")
                fresh.rekey(key)

    def user(number):
        served = 0
        with client(number) as kb:
            while not (served and finished.is_set()):
                try:
                    add(own := kb.unlock("alice", key), f"w{number}")
                    own.verify()
                    nearest(own, "first")
                    served += 1
                except AuthenticationError:
                    assert kb.users() in ([], ["alice"])

    users = [Process(user, number) for number in (1, 2)]
    Process(eraser).result()
    finished.set()
    results(users)
