"""Our parsers refuse what they cannot read, and nothing stored sets the size of an allocation."""

import random
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privrag import (
    AuthenticationError,
    IntegrityError,
    InvalidValueError,
    Key,
    KnowledgeBase,
    Passphrase,
    PrivRAGError,
)
from privrag.crypto import sealing
from privrag.crypto.credentials import make_trapdoor, open_first
from privrag.engine.directory import Entry
from tests.support.holder import holding
from tests.support.notes import add, nearest, numbered, vector
from tests.support.workers import rounds

KEY = Key(bytes(range(32)))
LETTERS = list("az27AZ019-= \n\0\ufeff\u212a\u0130\ud800")
fuzz = settings(max_examples=rounds(150))


def texts(length):
    return st.lists(st.sampled_from(LETTERS), max_size=length).map("".join)


@st.composite
def mutations(draw, genuine):
    start = draw(st.integers(0, len(genuine)))
    end = draw(st.integers(start, len(genuine)) | st.just(start + 1))
    filling = st.binary(max_size=40) if isinstance(genuine, bytes) else texts(4)
    return genuine[:start] + draw(filling) + genuine[end:]


BOX = sealing.seal(bytes(32), b"plaintext" * 5, b"context")


@fuzz
@given(st.binary(max_size=200) | mutations(BOX).filter(lambda box: box != BOX))
def test_only_the_genuine_box_opens(box):
    with pytest.raises(IntegrityError):
        sealing.unseal(bytes(32), box, b"context")


TRAPDOOR = make_trapdoor(KEY, b"secret", {})


@fuzz
@given(st.binary(max_size=200) | mutations(TRAPDOOR))
def test_only_the_genuine_trapdoor_opens(trapdoor):
    expected = (TRAPDOOR, b"secret") if trapdoor == TRAPDOOR else None
    assert open_first(KEY, [trapdoor], {}) == expected


@fuzz
@given(texts(80) | mutations(KEY.export()))
def test_a_keys_text_gives_that_key_or_an_error(text):
    with suppress(InvalidValueError):
        assert Key.parse(text) == KEY


@fuzz
@given(st.binary(max_size=60) | mutations(Entry(b"U", 1, trapdoors={"a": b"b"}).encoded))
def test_a_directory_entry_decodes_or_is_refused(encoded):
    with suppress(IntegrityError):
        assert Entry.decode(encoded).digest == sealing.digest(encoded)


def test_no_stored_byte_raises_the_cost_of_a_passphrase(tmp_path, monkeypatch):
    costs = []

    def stretch(self, profile, salt):
        costs.append((profile.kibibytes, len(salt)))
        return sealing.digest(salt, profile.code)

    monkeypatch.setattr(Passphrase, "_stretch", stretch)
    KnowledgeBase.create(path := str(tmp_path / "kb.db"), Passphrase("words")).close()
    with holding(path) as holder:
        ((sealed,),) = holder.run("SELECT sealed FROM privrag_stores")
        for at in range(6):
            for byte in {0, 2, 3, 17, 255} - {sealed[at]}:
                edited = sealed[:at] + bytes([byte]) + sealed[at + 1 :]
                holder.run("UPDATE privrag_stores SET sealed = ?", edited)
                with pytest.raises(AuthenticationError):
                    KnowledgeBase.open(path, Passphrase("words"))
    assert set(costs) == {(64 << 10, 16), (512 << 10, 16)}


def peak_memory(job):
    tracemalloc.start()
    try:
        with suppress(PrivRAGError):
            job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_oversized_value_is_never_fetched(kb, url, master, key):
    add(kb.create_vault("alice", key), "a")

    def read():
        with KnowledgeBase.open(url, master) as kb:
            kb.unlock("alice", key).verify()
            assert nearest(kb.unlock("alice", key), "a") == "a"

    read()
    cases = [("stores", "sealed", 8), ("heads", "tag", 8), ("history", "tag", 8)]
    cases += [("pages", "link", 8), ("pages", "vectors", 64)]
    cases += [("heads", "sealed", 64), ("directory", "sealed", 64)]
    with holding(url) as holder:
        genuine = holder.dump()
        zeros = "convert_to(repeat('0', {}), 'UTF8')" if holder.postgres else "zeroblob({})"
        for table, column, mebibytes in cases[:: 2 if holder.postgres else 1]:
            own = "" if table == "stores" else " WHERE vault IN (SELECT vault FROM privrag_pages)"
            holder.run(
                f"UPDATE privrag_{table} SET {column} = {zeros.format(mebibytes << 20)}{own}"
            )
            assert peak_memory(read) < 6 << 20, (table, column)
            holder.load(genuine)


def test_a_flood_of_pages_is_not_collected(kb, vault, url, key):
    add(vault, "a")
    with holding(url) as holder:
        (page,) = holder.rows("privrag_pages")
        junk = page | {"position": 0, "texts": bytes(100_000)}
        flood = [junk | {"address": number.to_bytes(16)} for number in range(100)]
        holder.load({"privrag_pages": [*flood, page]})
    with pytest.raises(IntegrityError):
        vault.verify()
    assert peak_memory(vault.verify) < 2 << 20


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("part", ["head", "vectors", "texts"])
def test_a_malformed_box_from_someone_who_has_the_key(
    kb, vault, url, master, key, monkeypatch, part
):
    """A group's writer can seal anything. The others must get errors that they can catch."""
    pick, seal = random.Random(part), sealing.seal
    kb.create_vault("bob", key)

    def garbling(key, plaintext, context):
        if part.encode() in context:
            at, plaintext = pick.randrange(len(plaintext)), bytes(plaintext)
            garbage = pick.choice([pick.randbytes(1), b"\xcf\x10" + bytes(7), b"\xc0", b""])
            plaintext = plaintext[:at] + garbage + plaintext[at + 1 :]
        return seal(key, plaintext, context)

    refusals = 0
    for name in numbered("ward", rounds(12)):
        (ward := vault.create_group(name)).grant("bob")
        with monkeypatch.context() as patch:
            patch.setattr(sealing, "seal", garbling)
            add(ward, "a", "b")
        with KnowledgeBase.open(url, master, state_dir=f"{url}-state") as cold:
            bob = cold.unlock("bob", key)
            for read in (
                lambda theirs: theirs.search(vector("a")),
                lambda theirs: theirs.search_keywords("note", filter={"id": "a"}),
                lambda theirs: theirs.chunks(),
                lambda theirs: theirs.get(["a"]),
            ):
                try:
                    read(bob.group(name, owner="alice"))
                except PrivRAGError:
                    refusals += 1
    assert refusals
