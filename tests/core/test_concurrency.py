"""Many writers and readers on one vault: nothing is lost, nobody starves, every read is fresh."""

import random
import sys
import time
from contextlib import nullcontext

import pytest

from privrag import ClosedError, InvalidValueError, KnowledgeBase
from tests.support.notes import add, held, nearest, numbered, vector
from tests.support.workers import FORK, PATIENCE, Pause, Process, Thread, results, rounds

pytestmark = pytest.mark.usefixtures("small_pages")


@pytest.fixture(autouse=True)
def _frequent_thread_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(before)


@pytest.fixture(params=["threads", "forked workers", "processes", "hosts"])
def start(request, kb, vault, url, master, key, tmp_path):
    """Runs `job(vault, number)` in one kind of worker."""

    def client(number):
        if request.param in ("threads", "forked workers"):
            return nullcontext(kb)
        folder = tmp_path / f"host{number}" if request.param == "hosts" else None
        return KnowledgeBase.open(url, master, state_dir=folder)

    def run(job, number):
        with client(number) as own:
            return job(own.unlock("alice", key), number)

    kind = Thread if request.param == "threads" else Process
    return lambda job, number: kind(run, job, number)


def test_no_update_is_lost_and_every_confirmed_write_is_seen(vault, start):
    writers, writes = 3, rounds(6)
    confirmed = FORK.RawArray("i", writers)

    def work(own, number):
        for step in range(writes):
            # The chunk that stays, and two that replace the last step's two.
            ids = [f"w{number}-{step}", f"w{number}-{step}-left", f"w{number}-{step}-right"]
            metadatas = [{}, {"pair": number}, {"pair": number}]
            own.add(ids, list(map(vector, ids)), metadatas, ids, replace={"pair": number})
            own.area("side").put({ids[0]: step})
            confirmed[number] = step + 1
            for other, count in enumerate(list(confirmed)):
                if count:
                    assert nearest(own, latest := f"w{other}-{count - 1}") == latest
                    pair = own.search(vector("any"), 9, {"pair": other})
                    (written_at,) = {int(hit.id.split("-")[1]) for hit in pair}
                    assert len(pair) == 2 and written_at >= count - 1

    results(start(work, number) for number in range(writers))
    kept = {id_ for number in range(writers) for id_ in numbered(f"w{number}-", writes)}
    pairs = {f"w{n}-{writes - 1}-{side}" for n in range(writers) for side in ("left", "right")}
    assert held(vault) == kept | pairs
    assert set(vault.area("side").keys()) == kept
    vault.verify()


def test_no_writer_starves(vault, start):
    """No writer ever pauses, yet each has its share before any has six times that."""
    share, done = rounds(5), FORK.RawArray("i", 4)
    all_ready = FORK.Barrier(4)

    def work(own, number):
        all_ready.wait(PATIENCE)
        while min(done) < share and max(done) < 6 * share:
            # The filter keeps the lock taken nearly all the time, however fast the disk is.
            own.add(["text"], [vector("a")], ids=["a"], replace=lambda _: time.sleep(0.03))
            done[number] += 1

    results(start(work, number) for number in range(4))
    assert min(done) >= share, list(done)


def test_of_racing_deletes_one_wins(vault, start):
    ids = add(vault, *numbered("a", 10))
    deleted = results(start(lambda own, _: sum(own.delete([i]) for i in ids), n) for n in range(3))
    assert (sum(deleted), vault.count()) == (10, 0)


def test_every_kind_of_call_at_once(url, master, key, scheme):
    """With a budget that evicts all the time, and two clients that must keep up with each other."""
    clients = [KnowledgeBase.create(url, master, exist_ok=True, memory_budget=1) for _ in range(2)]
    owner = clients[0].create_vault("alice", key, scheme)
    clients[0].create_vault("bob", key, scheme)
    owner.create_group("ward").grant("bob", write=True)

    def work(number):
        pick, kb, mine = random.Random(number), clients[number % 2], {}
        own = kb.unlock("alice" if number < 2 else "bob", key)
        ward = own.group("ward", owner="alice")
        for _ in range(rounds(12)):
            target = pick.choice([own, ward, kb.public])
            ids = {f"{number} {target.source} {n}" for n in pick.sample(range(20), 5)}
            if pick.random() < 0.6:
                mine |= dict.fromkeys(add(target, *ids, size=60), target.source)
            else:
                target.delete(ids)
                mine = {id_: source for id_, source in mine.items() if id_ not in ids}
            options = {"k": 999, "filter": {"id": {"$like": f"{number} %"}}, "include": [ward]}
            if pick.random() < 0.7:
                hits = own.search(vector("any"), **options)
            else:
                hits = own.search_keywords("note", **options)
            assert {hit.id: hit.source for hit in hits} == mine
            if pick.random() < 0.2:
                pick.choice([target.verify, kb.users, ward.rekey if number < 2 else own.groups])()

    results(Thread(work, number) for number in range(4))
    for kb in clients:
        kb.close()


def test_threads_share_a_knowledge_base_in_memory(master, key, scheme):
    with KnowledgeBase.create(":memory:", master) as kb:

        def work(user):
            for id_ in numbered(user, 15):
                add(own := kb.create_vault(user, key, scheme, exist_ok=True), id_)
                add(kb.public, f"public {id_}")
                assert nearest(own, id_) == id_

        results(Thread(work, user) for user in "abc")
        assert kb.public.count() == 45


def test_a_new_master_beside_searches_and_writes(kb, vault, master):
    add(kb.public, "p")

    def work(prefix):
        for id_ in numbered(prefix, 20):
            add(vault, id_)
            assert nearest(vault, "p") == "p"

    workers = [Thread(work, prefix) for prefix in "ab"]
    for _ in range(5):
        kb.rekey(master)
    results(workers)
    assert vault.count() == 40


def test_closing_lets_a_running_search_finish(kb, vault):
    add(vault, "a")
    pause = Pause()
    search = Thread(lambda: nearest(vault, "a", filter=pause))
    with pause:
        closing = Thread(kb.close)
    assert results([search, closing]) == ["a", None]
    with pytest.raises(ClosedError):
        vault.count()


def test_a_filter_that_calls_back_is_an_error_and_no_deadlock(kb, vault):
    add(vault, "a")
    for call in (vault.clear, vault.count, kb.close, lambda: kb.lock("alice")):
        with pytest.raises(InvalidValueError, match="must not call"):
            Thread(lambda call: vault.delete(filter=lambda _: call()), call).result()
    assert held(vault) == {"a"}
