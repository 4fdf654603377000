"""How a vault gets into memory: a large one on two threads, and a small one in few reads."""

import time

import numpy as np
import pytest

from privrag import ClosedError, IntegrityError, KnowledgeBase
from privrag.engine import pages, paging
from privrag.storage.tables import Tables
from tests.support.holder import holding
from tests.support.notes import add, nearest, numbered
from tests.support.workers import Thread, results

IDS = numbered("a", 1500)
VECTORS = np.random.default_rng(0).standard_normal((len(IDS), 1536), np.float32)


@pytest.fixture
def large(kb, vault, key, monkeypatch):
    """Unlocks a large vault that is not in memory, and shows that a second thread loaded it."""
    vault.add(IDS, VECTORS, ids=IDS)
    batches, ahead = [], pages.ahead
    monkeypatch.setattr(pages, "ahead", lambda jobs, n: batches.append(n) or ahead(jobs, n))

    def cold():
        kb.lock("alice")
        return kb.unlock("alice", key)

    yield cold
    assert any(batches)


def test_a_large_vault_comes_back_whole(large):
    large().delete(IDS[100:300:3])
    chunks = large().chunks()
    rows = [row for row in range(len(IDS)) if row not in range(100, 300, 3)]
    assert [chunk.text for chunk in chunks] == [IDS[row] for row in rows]
    assert np.array_equal([chunk.vector for chunk in chunks], VECTORS[rows])


@pytest.mark.parametrize("page", [0, 20, -1])
def test_one_flipped_bit_in_a_large_vault(large, url, page):
    with holding(url) as holder:
        stored = holder.run("SELECT address, vectors FROM privrag_pages ORDER BY position")
        address, box = stored[page]
        box = box[:500] + bytes([box[500] ^ 1]) + box[501:]
        holder.run("UPDATE privrag_pages SET vectors = ? WHERE address = ?", box, address)
    with pytest.raises(IntegrityError):
        large().search(VECTORS[0])


def test_a_cold_request_makes_two_reads_and_a_warm_one_as_well(kb, vault, key, monkeypatch):
    add(vault, "a", "b")
    add(kb.public, "c")
    assert nearest(vault, "c") == "c"
    kb.lock("alice")
    tables, reads = kb._store.tables, []
    run = tables._run
    monkeypatch.setattr(tables, "_run", lambda *given: reads.append(given) or run(*given))
    for total in (2, 4):
        assert nearest(kb.unlock("alice", key), "b") == "b"
        assert len(reads) == total


def test_more_kinds_of_read_than_a_connection_prepares(vault):
    groups = [vault.create_group(name) for name in numbered("g", 40)]
    add(groups[0], "a")
    for count in range(1, len(groups)):
        assert nearest(vault, "a", include=groups[:count]) == "a"


def test_threads_fetch_a_cold_vault_once_and_a_closed_handle_not_at_all(
    kb, vault, key, monkeypatch
):
    add(vault, "a", "b")
    kb.lock("alice")
    closed, vault = kb.unlock("alice", key), kb.unlock("alice", key)
    closed.close()
    fetches, head_tags = [], Tables.head_tags

    def slowly(tables, vaults, area):
        if area:
            fetches.append(area)
            time.sleep(0.05)
        return head_tags(tables, vaults, area)

    monkeypatch.setattr(Tables, "head_tags", slowly)
    with pytest.raises(ClosedError):
        nearest(closed, "a")
    assert not fetches
    assert results([Thread(nearest, vault, "a") for _ in range(4)]) == ["a"] * 4
    assert len(fetches) == 1


def test_a_serial_number_that_no_honest_client_writes(vault, url, master, key, monkeypatch):
    add(vault, "a", "b")
    vault.delete(["a"])
    with KnowledgeBase.open(url, master) as other, monkeypatch.context() as patch:
        patch.setattr(paging, "Content", lambda serials, *rest: pages.Content(serials % 2, *rest))
        with pytest.raises(IntegrityError, match="serial"):
            add(other.unlock("alice", key), "c")
    with pytest.raises(IntegrityError, match="serial"):
        nearest(vault, "b")


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_vector_that_no_honest_client_writes(kb, vault, key, monkeypatch, number):
    monkeypatch.setattr("privrag.inputs.matrix", lambda rows: np.array(rows, np.float32))
    with pytest.raises(IntegrityError, match="NaN"):
        vault.add(["bad"], [[number, 1]])
    kb.lock("alice")
    with pytest.raises(IntegrityError, match="NaN"):
        kb.unlock("alice", key).search([1, 0])
