"""After a crash every confirmed write is there, no batch is half there, and the handle works.

PRIVRAG_TEST_ROUNDS=200 gives the long run.
"""

import random
import shutil
import subprocess
import sys
import threading
import time

import pytest

from privrag import AuthenticationError, Key, KnowledgeBase, StorageError
from tests.support import ledger
from tests.support.holder import holding, is_postgres
from tests.support.needs import need
from tests.support.notes import add, held, nearest, numbered
from tests.support.postgres import Postgres, find_binaries
from tests.support.workers import FORK, PATIENCE, Process, Thread, eventually, results, rounds


def kill_at_work(pick, progress, workers):
    """Let each worker confirm something more, then kill them all at some moment of a write."""
    before = list(progress)
    processes = [Process(*worker) for worker in workers]
    try:
        eventually(
            lambda: (
                all(now > then for now, then in zip(progress, before, strict=True))
                or any(process.done() for process in processes)
            )
        )
        for process in processes:
            time.sleep(pick.random() * 0.03)
            assert not process.done(), process.result()
            process.kill()
    finally:
        for process in processes:
            process.kill()


def test_kill_9_during_writes(kb, vault, url, master, key, scheme, monkeypatch):
    monkeypatch.setattr("privrag.engine.layout.PAGE_BYTES", 8000)
    pick, confirmed = random.Random(scheme), FORK.RawArray("i", 2)

    def writer(number):
        own = KnowledgeBase.open(url, master).unlock("alice", key)
        while True:
            ledger.write(own, number, confirmed[number] + 1)
            confirmed[number] += 1

    for round_ in range(rounds(4)):
        if round_ % 2:  # with nobody else connected, the next client has to recover the log
            kb.close()
        kill_at_work(pick, confirmed, [(writer, 0), (writer, 1)])
        if round_ % 2:
            kb = KnowledgeBase.open(url, master)
            vault = kb.unlock("alice", key)
        add(vault, "survivor")  # also waits for a commit that was on its way to the server
        for number in (0, 1):
            confirmed[number] = ledger.last_step(vault, number, confirmed[number])
        vault.verify()
    kb.close()


@pytest.mark.parametrize("whose", ["vault", "master"])
def test_kill_9_while_rekeying(kb, url, master, scheme, small_pages, whose):
    pick, confirmed = random.Random(scheme), FORK.RawArray("i", 1)

    def numbered_key(number):
        return Key(number.to_bytes(32))

    def enter(number):
        opened = KnowledgeBase.open(url, numbered_key(number if whose == "master" else 0))
        try:
            return opened, opened.unlock("alice", numbered_key(number if whose == "vault" else 0))
        except AuthenticationError:
            opened.close()
            raise

    def rekeyer():
        opened, own = enter(confirmed[0])
        while True:
            (own if whose == "vault" else opened).rekey(numbered_key(confirmed[0] + 1))
            confirmed[0] += 1

    kb.rekey(numbered_key(0))
    vault = kb.create_vault("alice", numbered_key(0), scheme)
    for target in (vault, vault.create_group("ward"), kb.public):
        ids = add(target, *numbered("a", 20), size=200)
    kb.close()
    for _ in range(rounds(2)):
        kill_at_work(pick, confirmed, [(rekeyer,)])
        if is_postgres(url):  # wait for a commit that was on its way to the server
            with holding(url) as holder:
                holder.run("DO $$ BEGIN LOCK TABLE privrag_heads; END $$")
        try:
            opened, own = enter(confirmed[0])
        except AuthenticationError:
            confirmed[0] += 1
            opened, own = enter(confirmed[0])
        with opened:
            for target in (own, own.group("ward"), opened.public):
                target.verify()
                assert held(target) == set(ids)


def test_an_interrupted_write_leaves_nothing_behind(vault, small_pages):
    ids = add(vault, *numbered("a", 20), size=200)

    def interrupt(*ignored):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vault.delete(filter=interrupt)
    with pytest.raises(KeyboardInterrupt):
        vault.rekey(Key.generate(), progress=lambda done, total: done > 10 and interrupt())
    Thread(add, vault, "b").result()
    assert held(vault) == {*ids, "b"}
    vault.verify()


@pytest.mark.parametrize("what", ["sqlite", "postgres", "state"])
def test_a_full_disk(tmp_path, what, request):
    """The disk is a small tmpfs that only the child process sees, and that ends with it."""
    if what == "postgres":
        need(find_binaries(), "PostgreSQL")
    disk, roomy = tmp_path / "disk", tmp_path / "roomy"
    disk.mkdir()
    roomy.mkdir()
    mount = f'mount -t tmpfs -o size={120 if what == "postgres" else 24}m tmpfs "$0" && exec "$@"'
    on_a_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    on_a_small_disk += ["unshare", "--map-user=1000", "--map-group=1000"]  # PostgreSQL shuns root
    if not shutil.which("unshare") or subprocess.run([*on_a_small_disk, "true"]).returncode:
        pytest.skip("this system lets no user mount a private tmpfs")
    finished = subprocess.run(
        [*on_a_small_disk, sys.executable, "-m", "tests.support.full_disk", disk, what, roomy],
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )
    assert finished.stdout == "survived\n", finished.stderr


@pytest.fixture(scope="module")
def own_server():
    server = Postgres(need(find_binaries(), "PostgreSQL"))
    yield server
    server.remove()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_postgresql_restart_in_mid_run(own_server, master, key, mode):
    confirmed, stop = [0, 0], threading.Event()

    def writer(number, vault):
        unsure = False
        while not stop.is_set():
            try:
                if unsure:
                    confirmed[number] = ledger.last_step(vault, number, confirmed[number])
                unsure = True
                ledger.write(vault, number, confirmed[number] + 1)
                confirmed[number] += 1
                unsure = False
            except StorageError:
                time.sleep(0.01)

    def progress():
        goal = max(confirmed) + 2
        eventually(lambda: min(confirmed) >= goal or any(thread.done() for thread in threads))

    with KnowledgeBase.create(url := own_server.new_url(), master) as kb:
        vaults = [kb.create_vault(scheme, key, scheme) for scheme in ("records", "chain")]
        with KnowledgeBase.open(url, master) as idle:
            add(idle.public, "p")
            threads = [Thread(writer, *pair) for pair in enumerate(vaults)]
            try:
                for _ in range(rounds(1)):
                    progress()
                    own_server.stop(mode)
                    own_server.start()
                progress()
            finally:
                stop.set()
            results(threads)
            add(idle.public, "q")  # a client that slept through it sees no error at all
            assert nearest(idle.public, "q") == "q"
        for number, vault in enumerate(vaults):
            assert ledger.last_step(vault, number, confirmed[number]) == confirmed[number]
            vault.verify()
