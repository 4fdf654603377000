"""A vault behaves as a dict does, whatever is done to it and through whichever client."""

import itertools
import random

import numpy as np
import pytest

from privrag import Chunk, Key, KnowledgeBase

WORDS = ["aspirin", "contract", "ledger", "insulin", "verdict"]


def agrees(vault, model, area_model, query):
    assert vault.count() == len(model)
    assert vault.chunks() == list(model.values())
    assert vault.area("side").items() == area_model
    cosines = {i: c.vector @ query / np.linalg.norm(c.vector) for i, c in model.items()}
    ranked = sorted(cosines, key=cosines.get, reverse=True)
    assert [hit.id for hit in vault.search(query, 5)] == ranked[:5]
    high = [i for i in ranked if model[i].metadata["n"] >= 3]
    assert [hit.id for hit in vault.search(query, 5, {"n": {"$gte": 3}})] == high[:5]
    found = {hit.id for hit in vault.search_keywords("ledger", 1000)}
    assert found == {i for i, chunk in model.items() if "ledger" in chunk.text}


@pytest.mark.parametrize("seed", range(3))
def test_a_vault_agrees_with_a_dict(url, master, key, scheme, small_pages, monkeypatch, seed):
    monkeypatch.setattr("privrag.search.keywords._RECENT", 40)
    pick, normal = random.Random(seed), np.random.default_rng(seed).standard_normal
    kbs = [KnowledgeBase.create(url, master, exist_ok=True) for _ in range(2)]
    vaults = [kb.create_vault("alice", key, scheme, exist_ok=True) for kb in kbs]
    model, area_model, texts = {}, {}, itertools.count()
    for _ in range(120):
        which = pick.randrange(2)
        vault, roll = vaults[which], pick.random()
        ids = [f"c{n}" for n in pick.sample(range(200), pick.choice([1, 1, 3, 12, 120]))]
        if roll < 0.45:
            new = [
                Chunk(
                    i,
                    f"{pick.choice(WORDS)} {next(texts)} " + "x" * pick.choice([0, 30, 90, 900]),
                    {"n": pick.randrange(6)},
                    normal(6, np.float32),
                )
                for i in ids
            ]
            vault.add(
                [c.text for c in new], [c.vector for c in new], [c.metadata for c in new], ids
            )
            model = {i: c for i, c in model.items() if i not in ids} | {c.id: c for c in new}
        elif roll < 0.7:
            assert vault.delete(ids) == len(model.keys() & ids)
            model = {i: c for i, c in model.items() if i not in ids}
        elif roll < 0.77:
            vault.delete(filter={"n": (n := pick.randrange(6))})
            model = {i: c for i, c in model.items() if c.metadata["n"] != n}
        elif roll < 0.87:
            area_model |= (entries := {i: [roll, i] for i in ids})
            vault.area("side").put(entries)
        elif roll < 0.89:
            vault.clear()
            model = {}
        elif roll < 0.92:
            vault.rekey(key := Key.generate())
            vaults[1 - which] = kbs[1 - which].unlock("alice", key)
        else:
            kbs[which].close()
            kbs[which] = KnowledgeBase.open(url, master)
            vaults[which] = kbs[which].unlock("alice", key)
        agrees(pick.choice(vaults), model, area_model, normal(6))
    for kb, vault in zip(kbs, vaults, strict=True):
        vault.verify()
        kb.close()
