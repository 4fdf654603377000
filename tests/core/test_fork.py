"""A knowledge base that is open across a fork works on in the parent and in the child."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from privrag import KnowledgeBase
from tests.support.notes import add, held, nearest, numbered
from tests.support.workers import FORK, PATIENCE, Process, Thread, eventually, results, rounds


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_search_fork_search_on_a_large_corpus(kb, key):
    """Large enough for the shortlist index and the keyword library, and for their threads."""
    ids = numbered("word", 20_000)
    vectors = np.random.default_rng(0).standard_normal((len(ids), 64), np.float32)
    kb.public.add(ids, vectors, ids=ids)
    vault = kb.create_vault("alice", key)

    def search():
        for row in range(40):
            assert vault.search(vectors[row], 1, exact=row == 0)[0].id == ids[row]
        assert vault.search_keywords("word77", 1)[0].id == "word77"

    def write_and_search(prefix):
        search()
        new = numbered(prefix, 3000)
        kb.public.add(new, -vectors[: len(new)], ids=new)
        assert vault.search_keywords(new[5], 1)[0].id == new[5]
        search()

    def child():
        write_and_search("child")
        Process(search).result()
        kb.close()
        gc.collect()

    search()
    Process(child).result()
    assert vault.search_keywords("child5", 1)[0].id == "child5"
    write_and_search("parent")


def test_a_childs_commits_outlive_the_parents_connections(kb, vault, url, master, key):
    add(vault, "before")
    assert vault.search_keywords("before")
    parent_closed = FORK.Event()

    def child():
        add(vault, "early")
        assert parent_closed.wait(PATIENCE)
        for id_ in numbered("late", 10):
            add(vault, id_)
        assert vault.search_keywords("late3", 1)[0].id == "late3"

    process = Process(child)
    eventually(lambda: vault.count() == 2)
    kb.close()
    parent_closed.set()
    process.result()
    with KnowledgeBase.open(url, master) as again:
        assert held(again.unlock("alice", key)) == {"before", "early", *numbered("late", 10)}


def test_fork_while_other_threads_work(kb, vault, url, master, key):
    add(vault, "first")
    stop, children = threading.Event(), numbered("child", rounds(3))

    def keep(job):
        while not stop.is_set():
            job()

    def cold_search():
        with KnowledgeBase.open(url, master) as other:
            assert nearest(other.unlock("alice", key), "first") == "first"

    def child(id_):
        add(vault, id_)
        assert vault.search_keywords(id_, 1)[0].id == nearest(vault, id_) == id_
        cold_search()
        kb.close()

    jobs = [lambda: add(vault, "busy"), lambda: vault.search_keywords("note"), cold_search]
    threads = [Thread(keep, job) for job in jobs]
    try:
        for id_ in children:
            Process(child, id_).result()
    finally:
        stop.set()
    results(threads)
    assert held(vault) == {"first", "busy", *children}
    vault.verify()


def test_a_child_does_not_keep_a_killed_parents_lock(vault, url, master, key):
    child, writing = FORK.RawValue("i"), FORK.Event()

    def parent():
        add(own := KnowledgeBase.open(url, master).unlock("alice", key), "a")
        if (pid := os.fork()) == 0:
            time.sleep(2 * PATIENCE)
            os._exit(0)
        child.value = pid
        own.delete(filter=lambda metadata: writing.set() or time.sleep(PATIENCE))

    process = Process(parent)
    assert writing.wait(PATIENCE)
    try:
        process.kill()
        Thread(add, vault, "b").result()
    finally:
        os.kill(child.value, signal.SIGKILL)
    assert held(vault) == {"a", "b"}


def test_the_idle_timeout_runs_on_in_the_child(url, master, key):
    with KnowledgeBase.create(url, master, idle_timeout=0.2) as kb:
        add(kb.create_vault("alice", key), "a")
        Process(eventually, lambda: kb.memory_used == 0).result()


def test_a_knowledge_base_in_memory_is_copied(master, key):
    with KnowledgeBase.create(":memory:", master) as kb:
        add(vault := kb.create_vault("alice", key), "a")
        assert Process(lambda: add(vault, "b") and held(vault)).result() == {"a", "b"}
        assert held(vault) == {"a"}


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.strip()


def test_a_child_that_exits_normally_leaves_the_parent_working(url):
    script = """if True:
        import os, sys, warnings
        from privrag import Key, KnowledgeBase
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside threads
        with KnowledgeBase.create(sys.argv[1], Key.generate()) as kb:
            kb.public.add(["parent"], [[1, 0]])
            if os.fork() == 0:
                kb.public.add(["child"], [[0, 1]])
                sys.exit()
            assert os.wait()[1] == 0
            kb.public.add(["parent"], [[1, 1]])
            print(kb.public.count())
    """
    assert run(script, url) == "3"


def test_a_fork_waits_for_a_filter_that_logs():
    """`logging` locks itself before a fork, so the order of the two hooks matters."""
    script = """if True:
        import os, threading, time, warnings
        from privrag import Key, KnowledgeBase
        kb = KnowledgeBase.create(":memory:", Key.generate())
        import logging
        warnings.simplefilter("ignore", DeprecationWarning)
        kb.public.add(["text"], [[1, 0]])
        inside = threading.Event()
        def filter(metadata):
            inside.set()
            time.sleep(0.2)
            return logging.getLogger("new")
        threading.Thread(target=kb.public.count, args=[filter]).start()
        inside.wait()
        if os.fork() == 0:
            os._exit(kb.public.count())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(script) == "1"
