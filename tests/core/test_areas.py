"""Areas: key-value entries with the guarantees of a vault's chunks, and apart from them."""

from datetime import date

import pytest

from privrag import (
    AccessError,
    AuthenticationError,
    ClosedError,
    IntegrityError,
    InvalidValueError,
    Key,
    KnowledgeBase,
    PrivRAGError,
    limits,
)
from tests.support.holder import holding
from tests.support.notes import add, held, nearest, numbered, vector

ENTRIES = {"": None, "a": b"\0\xff", "\ud800": {"when": date(2020, 1, 2)}, "big": "x" * 900_000}


def test_entries_come_back_as_they_went_in(kb, vault, key):
    vault.area("side").put({**ENTRIES, "replaced": 1, "deleted": 2})
    vault.area("side").put([("replaced", 3), ("replaced", 4)])
    assert vault.area("side").delete(["deleted", "deleted", "unknown"]) == 1
    kb.lock("alice")
    area = kb.unlock("alice", key).area("side")
    assert area.items() == {**ENTRIES, "replaced": 4}
    assert sorted(area.keys()) == sorted([*ENTRIES, "replaced"])
    assert area.get(["", "unknown", "a"]) == {"": None, "a": b"\0\xff"}


def test_entries_are_no_chunks(kb, vault):
    for owner in (vault, kb.public):
        owner.area("side").put({"a": "note", "b": ["b", "note", {}]})
    assert (vault.count(), vault.chunks(), vault.search(vector("a"))) == (0, [], [])
    add(vault, "a")
    assert vault.count() == vault.count(lambda metadata: True) == 1
    for hits in (vault.search(vector("b"), 9), vault.search_keywords("note", 9)):
        assert [hit.text for hit in hits] == ["note a"]
    assert (vault.get(["b"]), vault.delete(["b"]), vault.clear()) == ([], 0, 1)
    assert sorted(vault.area("side").keys()) == ["a", "b"]


def test_areas_are_apart_by_name_and_by_vault(kb, vault, key):
    add(vault, "key")
    areas = [vault.area("one"), vault.area("two"), kb.create_vault("bob", key).area("one")]
    for number, area in enumerate(areas):
        area.put({"key": number})
    assert vault.areas() == ["one", "two"]
    assert areas[0].clear() == 1
    assert [area.items() for area in areas] == [{}, {"key": 1}, {"key": 2}]
    assert (vault.areas(), held(vault)) == (["two"], {"key"})


def test_only_its_own_use_loads_an_area(kb, vault, url, master, key):
    vault.area("side").put({"big": bytes(2 << 20)})
    with holding(url) as holder:
        (page,) = holder.rows("privrag_pages")
        add(vault, "a")
        holder.run("UPDATE privrag_pages SET vectors = link WHERE address = ?", page["address"])
    with KnowledgeBase.open(url, master) as cold:
        own = cold.unlock("alice", key)
        add(own, "b")
        own.area("other").put({"key": 1})
        assert nearest(own, "a") == "a"
        assert cold.memory_used < 1 << 20
        for use in (own.area("side").items, own.verify):
            with pytest.raises(IntegrityError):
                use()


def test_areas_follow_a_new_key(kb, vault, url, master, small_pages):
    entries = {name: name * 40 for name in numbered("key", 20)}
    areas = [owner.area("side") for owner in (vault, vault.create_group("ward"), kb.public)]
    for area in areas:
        area.put(entries)
    with holding(url) as holder:
        before = {row["texts"] for row in holder.rows("privrag_pages")}
        vault.rekey(new_key := Key.generate())
        kb.rekey(new_master := Key.generate())
        assert before.isdisjoint(holder.blobs())
    assert [area.items() for area in areas] == [entries] * 3
    with KnowledgeBase.open(url, new_master) as cold:
        own = cold.unlock("alice", new_key)
        for owner in (own, own.group("ward"), cold.public):
            owner.verify()
            assert owner.area("side").items() == entries


def test_areas_are_erased_with_their_vault(kb, vault, url, key):
    (area := vault.area("side")).put(ENTRIES)
    vault.create_group("ward").area("side").put(ENTRIES)
    kb.erase("alice")
    with holding(url) as holder:
        assert holder.rows("privrag_pages") == []
    assert kb.create_vault("alice", key).areas() == []
    with pytest.raises(AuthenticationError):
        area.items()


def test_an_area_has_the_rights_of_its_handle(kb, vault, key):
    bob = kb.create_vault("bob", key)
    (ward := vault.create_group("ward")).grant("bob")
    ward.area("side").put({"key": 1})
    area = bob.group("ward", owner="alice").area("side")
    for write in (area.clear, lambda: area.put({"key": 2}), lambda: area.delete(["key"])):
        with pytest.raises(AccessError):
            write()
    assert area.items() == {"key": 1}
    bob.close()
    with pytest.raises(ClosedError):
        area.items()


def test_bad_input_writes_nothing(vault, monkeypatch):
    monkeypatch.setattr(limits, "AREAS", 2)
    monkeypatch.setattr(limits, "ENTRY_BYTES", 1000)
    area = vault.area("side")
    for bad in ({"a": 1, "b": object()}, {"a": 1, 2: 3}, ["abc"], None, {"a": bytes(1001)}):
        with pytest.raises(PrivRAGError):
            area.put(bad)
    with pytest.raises(PrivRAGError):
        area.delete("key")
    with pytest.raises(InvalidValueError):
        vault.area("")
    assert vault.areas() == []
    for name in ("one", "two"):
        vault.area(name).put({"key": 1})
    with pytest.raises(InvalidValueError, match="at most 2 areas"):
        area.put({"key": 1})
    add(vault, "a chunk needs no area")
