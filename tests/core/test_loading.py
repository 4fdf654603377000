"""How a vault gets into memory: a large one on two threads, and a small one in few reads."""

import numpy as np
import pytest

from privrag import IntegrityError
from privrag.engine import pages
from tests.support.holder import holding
from tests.support.notes import add, nearest, numbered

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
