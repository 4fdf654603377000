"""What stays decrypted, for how long, and who has to wait for whom."""

import gc
import weakref
from contextlib import ExitStack

import pytest

from privrag import AuthenticationError, ClosedError, InvalidValueError, Key, KnowledgeBase
from privrag.engine.store import Store
from privrag.engine.table import Table
from tests.support.notes import add, held, nearest, numbered, vector
from tests.support.workers import Pause, Thread, eventually, results, rounds

IDS = numbered("a", 50)
SIZE = 100_000
"""About the memory that a vault of these chunks takes, at 2,000 characters each."""


@pytest.fixture
def client(kb, url, master):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(KnowledgeBase.open(url, master, **options))


@pytest.fixture
def users(kb, key, scheme):
    for user in (names := numbered("user", 8)):
        add(kb.create_vault(user, key, scheme), *IDS, size=2000)
    return names


class Loads(list):
    def alive(self):
        return sum(table() is not None for table in self)


@pytest.fixture
def loads(monkeypatch):
    """Every decrypted table that is built. Plaintext must go without the collector's help."""
    built, build = Loads(), Table.__init__

    def counted(table, *arguments, **options):
        built.append(weakref.ref(table))
        build(table, *arguments, **options)

    monkeypatch.setattr(Table, "__init__", counted)
    gc.disable()
    yield built
    gc.enable()


def test_the_budget_holds_and_handles_do_not_notice(users, client, key, loads):
    kb = client(memory_budget=4 * SIZE)
    handles = [kb.unlock(user, key) for user in users]
    for use in (lambda own: add(own, "new"), held, lambda own: own.search_keywords("note")):
        for own in handles:
            use(own)
            assert nearest(own, "new") == "new"
            assert SIZE <= kb.memory_used <= 4 * SIZE
            assert 1 <= loads.alive() <= 4
    assert all(held(own) == {*IDS, "new"} for own in handles)


def test_the_vault_used_longest_ago_goes_first(users, client, key, loads):
    kb = client(memory_budget=4 * SIZE)
    for user in users[1:]:
        nearest(kb.unlock(users[0], key), "a1")
        nearest(kb.unlock(user, key), "a1")
    assert len(loads) == len(users)


def test_a_vault_larger_than_the_budget_is_kept_alone(users, client, key, loads):
    kb = client(memory_budget=1)
    for user in (users[0], users[1], users[1]):
        assert nearest(kb.unlock(user, key), "a1") == "a1"
    assert (len(loads), loads.alive()) == (2, 1)


def test_an_idle_vault_leaves_memory_unprompted(users, client, key, loads):
    kb = client(idle_timeout=0.05)
    own = kb.unlock(users[0], key)
    for _ in range(2):
        assert nearest(own, "a1") == "a1"
        eventually(lambda: kb.memory_used == loads.alive() == 0)
    assert len(loads) == 2


def test_handles_share_one_copy_and_the_public_index_is_built_once(kb, users, client, key, loads):
    add(kb.public, "p")
    kb, before = client(memory_budget=1), len(loads)
    threads = [Thread(lambda: nearest(kb.unlock(users[0], key), "p")) for _ in range(6)]
    assert results(threads) == ["p"] * 6
    assert len(loads) == before + 2
    assert {nearest(kb.unlock(user, key), "p") for user in users[1:]} == {"p"}
    assert len(loads) == before + 1 + len(users)


def test_anothers_write_is_caught_up_with_and_not_loaded_afresh(kb, users, client, key, loads):
    writer, reader = kb.unlock(users[0], key), client().unlock(users[0], key)
    nearest(reader, "a1")
    add(writer, "new")
    writer.delete(["a1"])
    assert held(reader) == {*IDS, "new"} - {"a1"}
    assert len(loads) == 1


def test_lock_ends_the_users_handles_and_drops_the_plaintext(kb, vault, key, loads):
    bob, ward = kb.create_vault("bob", key), vault.create_group("ward")
    for target in (vault, ward, bob):
        add(target, "a")
        target.search_keywords("note", filter={"id": "a"})
    (area := vault.area("side")).put({"key": 1})
    second = kb.unlock("alice", key)
    kb.lock("alice")
    kb.lock("nobody")
    assert loads.alive() == 1
    assert held(kb.unlock("alice", key)) == held(bob) == {"a"}
    for use in (vault.count, second.clear, ward.chunks, area.items):
        with pytest.raises(ClosedError, match="unlock it again"):
            use()
    kb.close()
    assert kb.memory_used == loads.alive() == 0


def test_lock_drops_a_group_that_outlived_its_openers_vault(vault, client, key, loads):
    add(vault.create_group("ward"), "a")
    kb, before = client(memory_budget=1), loads.alive()
    assert held(kb.unlock("alice", key).group("ward")) == {"a"}
    kb.lock("alice")
    assert loads.alive() == before


def test_closing_one_handle_leaves_the_others(kb, vault, key):
    with kb.unlock("alice", key) as other:
        add(other, "a")
    with pytest.raises(ClosedError):
        other.count()
    assert held(vault) == {"a"}


def test_a_search_that_races_lock_is_whole_or_raises(kb, vault, key):
    add(vault, *IDS)
    whole = vault.search(vector("any"), 99)

    def search():
        outcomes = []
        while len(outcomes) < rounds(40) or whole not in outcomes:
            try:
                outcomes.append(kb.unlock("alice", key).search(vector("any"), 99))
            except ClosedError:
                outcomes.append(None)
        assert all(hits in (whole, None) for hits in outcomes)

    threads = [Thread(search) for _ in range(3)]
    eventually(lambda: kb.lock("alice") or all(thread.done() for thread in threads))
    results(threads)
    kb.lock("alice")
    assert kb.memory_used == 0


def test_lock_in_the_middle_of_a_search(kb, vault, loads):
    add(vault, *IDS)
    pause = Pause()
    search = Thread(lambda: vault.search(vector("any"), 99, pause))
    with pause:
        Thread(kb.lock, "alice").result()
    assert len(search.result()) == len(IDS)
    assert kb.memory_used == loads.alive() == 0


def test_a_warm_unlock_sees_a_credential_removed_elsewhere(kb, vault, key, client):
    vault.add_credential(spare := Key.generate(), "spare")
    kb.unlock("alice", spare)
    client().unlock("alice", key).remove_credential("spare")
    with pytest.raises(AuthenticationError):
        kb.unlock("alice", spare)


@pytest.mark.parametrize("work", ["cold open", "write", "public write", "rekey"])
def test_one_users_long_work_stalls_no_other_search(kb, users, client, key, monkeypatch, work):
    add(kb.public, "p")
    kb, pause = client(), Pause()
    busy, warm = kb.unlock(users[0], key), kb.unlock(users[1], key)
    nearest(warm, "p")
    if work == "cold open":
        monkeypatch.setattr(Table, "_place", pause.after(Table._place))
    else:  # everything is written, and nothing is committed
        monkeypatch.setattr(Store, "append", pause.after(Store.append))
    jobs = {
        "cold open": busy.chunks,
        "write": lambda: add(busy, "new"),
        "public write": lambda: add(kb.public, "new"),
        "rekey": lambda: busy.rekey(key),
    }

    def others():
        for own in (warm, kb.unlock(users[1], key), kb.unlock(users[2], key)):
            assert {hit.id for hit in own.search(vector("new"), 99)} == {*IDS, "p"}

    worker = Thread(jobs[work])
    with pause:
        Thread(others).result()
        assert not worker.done()
    worker.result()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_on_postgresql_writers_of_different_vaults_do_not_wait(kb, users, key):
    pause = Pause()
    worker = Thread(lambda: kb.unlock(users[0], key).delete(filter=pause))
    with pause:
        Thread(add, kb.unlock(users[1], key), "new").result()
        Thread(kb.create_vault, "newcomer", key).result()
    assert worker.result() == len(IDS)


@pytest.mark.parametrize("name", ["memory_budget", "idle_timeout"])
def test_a_bad_limit_is_named(tmp_path, master, name):
    for bad in (-1, float("nan"), "1", None):
        with pytest.raises((InvalidValueError, TypeError), match=name):
            KnowledgeBase.create(tmp_path / "kb.db", master, **{name: bad})
    assert list(tmp_path.iterdir()) == []
