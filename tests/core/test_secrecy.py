"""What is stored shows nothing, what is deleted is gone, and only a vault's credential opens it."""

import base64
import hashlib
import logging
import pickle

import numpy as np
import pytest

from privrag import AuthenticationError, Key, KnowledgeBase, PrivRAGError
from tests.support.holder import bytes_under, holding, is_postgres
from tests.support.notes import add, held, numbered, vector
from tests.support.workers import eventually

SECRETS = {
    name: f"{name}-Zq7marker"
    for name in ("text", "field", "value", "id", "user", "group", "label", "area", "key", "entry")
}
VECTOR = vector("secret")


def disguises(text):
    raw = text.encode()
    hashes = [hashlib.new(name, raw).digest() for name in ("sha256", "sha1", "md5")]
    for plain in (raw, *hashes):
        yield from (plain, plain.hex().encode(), base64.b64encode(plain)[:12])
    yield text.encode("utf-16-le")


def exposed(haystack, *keys):
    """The names of the secrets that these bytes give away."""
    needles = {name: list(disguises(text)) for name, text in SECRETS.items()}
    needles["vector"] = [
        scaled[:4].astype(kind).tobytes()
        for scaled in (VECTOR, VECTOR / np.linalg.norm(VECTOR))
        for kind in ("<f2", "<f4", ">f4", "<f8", ">f8")
    ]
    for key in keys:
        text = key.export().removeprefix("privrag-key-")
        needles.setdefault("credential", []).extend(
            [text.encode(), base64.b32decode(text.upper())[:32]]
        )
    return {name for name, forms in needles.items() if any(form in haystack for form in forms)}


def fill(kb, key, scheme):
    s = SECRETS
    vault = kb.create_vault(s["user"], key, scheme)
    vault.add_credential(Key.generate(), s["label"])
    for target in (vault, vault.create_group(s["group"]), kb.public):
        target.add([s["text"]], [VECTOR], [{s["field"]: s["value"]}], [s["id"]])
        target.area(s["area"]).put({s["key"]: s["entry"]})
        assert target.search_hybrid(s["text"], VECTOR, filter={s["field"]: s["value"]})
    return vault


def test_the_search_for_secrets_finds_them_in_the_clear(key):
    plain = "".join([*SECRETS.values(), key.export()]).encode() + VECTOR.tobytes()
    assert exposed(plain, key) == {*SECRETS, "vector", "credential"}


def test_rows_files_state_folder_and_logs_hold_no_secret(
    url, master, key, scheme, tmp_path, caplog, request
):
    caplog.set_level(logging.DEBUG)
    with KnowledgeBase.create(url, master, state_dir=tmp_path / "state") as kb:
        fill(kb, key, scheme)
        stored = bytes_under(tmp_path)
        with holding(url) as holder:
            stored += b"".join(holder.blobs())
    stored += bytes_under(tmp_path) + "".join(map(str, tmp_path.rglob("*"))).encode()
    if is_postgres(url):
        stored += (request.getfixturevalue("postgres").folder / "log").read_bytes()
    assert len(stored) > 10_000
    assert exposed(stored + caplog.text.encode(), key, master) == set()


def test_equal_chunks_are_stored_unalike(kb, key, scheme, url):
    for user in ("alice", "bob"):
        kb.create_vault(user, key, scheme).add(["same" * 500], [VECTOR], ids=["same"])
    with holding(url) as holder:
        boxes = [row[part] for row in holder.rows("privrag_pages") for part in ("vectors", "texts")]
    blocks = [box[at : at + 16] for box in boxes for at in range(0, len(box), 16)]
    assert len(set(blocks)) == len(blocks) > 250


def test_handles_and_errors_show_no_secret(kb, key, master, scheme):
    vault = fill(kb, key, scheme)
    handles = [kb, key, vault, vault.area("side"), vault.group(SECRETS["group"]), kb.public]
    shown = [repr(handle) for handle in handles]
    for handle in handles:
        with pytest.raises(TypeError):
            pickle.dumps(handle)
    for mistake in (
        lambda: vault.add([SECRETS["text"]], [VECTOR[:3]]),
        lambda: vault.add([SECRETS["text"]], [VECTOR], [{"a": [SECRETS["value"], object()]}]),
        lambda: vault.search(VECTOR, filter={"a": {"$between": SECRETS["value"]}}),
        lambda: kb.unlock(SECRETS["user"], key.export()),
        lambda: kb.unlock(SECRETS["user"], master),
        lambda: kb.create_vault(SECRETS["user"], key),
    ):
        with pytest.raises(PrivRAGError) as caught:
            mistake()
        shown.append(repr(caught.value))
    assert exposed("".join(shown).encode(), key, master) == set()


@pytest.mark.parametrize("already_open", [True, False])
def test_neither_the_master_nor_another_users_key_unlocks(kb, vault, master, key, already_open):
    add(vault, "a")
    kb.create_vault("bob", bobs := Key.generate())
    if not already_open:
        kb.lock("alice")
    messages = set()
    for user, wrong in [("alice", master), ("alice", bobs), ("nobody", key)]:
        with pytest.raises(AuthenticationError) as caught:
            kb.unlock(user, wrong)
        messages.add(str(caught.value))
    assert len(messages) == 1
    with pytest.raises(AuthenticationError):
        kb.create_vault("alice", bobs, exist_ok=True)
    assert held(vault if already_open else kb.unlock("alice", key)) == {"a"}


def pieces(blobs):
    """SQLite splits a long value over its own pages, so look for parts of each."""
    long = (blob for blob in blobs if len(blob) > 64)
    return [blob[at : at + 16] for blob in long for at in range(0, len(blob) - 48, 4000)]


REMOVALS = {
    "delete": lambda kb, vault: vault.delete(["a3"]),
    "replace": lambda kb, vault: add(vault, "a3"),
    "clear": lambda kb, vault: vault.clear(),
    "area": lambda kb, vault: vault.area("side").delete(["key"]),
    "credential": lambda kb, vault: vault.remove_credential("spare"),
    "rekey": lambda kb, vault: vault.rekey(Key.generate()),
    "new master": lambda kb, vault: kb.rekey(Key.generate()),
    "erase": lambda kb, vault: kb.erase("alice"),
}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("reader", [False, True], ids=["alone", "beside a reader"])
@pytest.mark.parametrize("removal", REMOVALS)
def test_removed_bytes_leave_the_sqlite_files(kb, vault, url, tmp_path, removal, reader):
    add(vault, *numbered("a", 40), size=1000)
    vault.area("side").put({"key": "x" * 9000, "other": 1})
    vault.add_credential(Key.generate(), "spare")
    with holding(url) as holder, holding(url) as other:
        before, files = holder.blobs(), bytes_under(tmp_path)
        if reader:
            other.run("BEGIN")
            other.rows("privrag_heads")
        REMOVALS[removal](kb, vault)
        removed = [piece for piece in pieces(before - holder.blobs()) if piece in files]
        assert removed

        def gone():
            files = bytes_under(tmp_path)
            return not any(piece in files for piece in removed)

        if reader:
            add(kb.public, "writes go on")
            other.run("COMMIT")
            eventually(gone)
        assert gone()
