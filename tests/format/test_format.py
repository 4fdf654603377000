"""The product and the independent reader both open the frozen knowledge bases, and fresh ones."""

import ast
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from llama_index.core import MockEmbedding, load_index_from_storage

from langchain_privrag import PrivRAGByteStore, PrivRAGRecordManager
from llamaindex_privrag import PrivRAGKVStore, storage_context
from privrag import AuthenticationError, FormatError, KnowledgeBase, Passphrase
from tests.format import content, make_fixtures, reader
from tests.format.make_fixtures import KEYS

RAW_KEYS = {name: reader.parse_key(text) for name, text in content.KEYS.items()}
USERS = ["alice", "bob", "carol", "erin"]
CHUNKS = {
    "public": content.PUBLIC,
    "alice": content.ALICE,
    "bob": content.BOB,
    "carol": content.CAROL,
    "erin": content.ERIN,
} | {f"ward as {user}": content.WARD for user in USERS[:3]}
AREAS = {"alice": {"notes": content.NOTES}} | {
    f"ward as {user}": {"rota": content.ROTA} for user in USERS[:3]
}
SIDE_STORES = [
    "langchain/bytes/parents",
    "langchain/records/default",
    "llamaindex-persisted",
    "llamaindex/data",
    "llamaindex/docstore/data",
    "llamaindex/docstore/metadata",
    "llamaindex/docstore/ref_doc_info",
    "llamaindex/index_store/data",
]


@pytest.fixture
def frozen(scheme, url):
    """A copy, since even reading a SQLite file writes beside it."""
    return shutil.copyfile(content.FIXTURES / f"{scheme}.db", url)


@pytest.fixture
def fresh(scheme, url):
    make_fixtures.write(url, scheme)
    return url


@pytest.fixture
def kb(frozen):
    with KnowledgeBase.open(frozen, KEYS["master"]) as opened:
        yield opened


def open_all(kb):
    users = {name: kb.unlock(name, KEYS[name]) for name in USERS}
    wards = {f"ward as {name}": users[name].group("ward", owner="alice") for name in USERS[:3]}
    return {"public": kb.public} | users | wards


def read_all(path):
    root = reader.Reader(path, RAW_KEYS["master"])
    for erased in root.entry(b"U", "dave"), root.entry(b"G", "alice", "closed"):
        assert (erased["generation"], erased["vault"]) == (2, b"")
    users = {name: root.user(name, RAW_KEYS[name]) for name in USERS}
    wards = {f"ward as {n}": root.group_as_member(users[n], "alice", "ward") for n in USERS[1:3]}
    wards["ward as alice"] = root.group_as_owner(users["alice"], "ward")
    return {"public": root.public()} | users | wards


def chunks_of(vault):
    return [(c.id, c.text, c.metadata, list(map(float, c.vector))) for c in vault.chunks()]


def areas_of(vault):
    return {name: dict(vault.area(name).items()) for name in vault.areas()}


def assert_same(found, expected):
    """By repr, which tells 1 from True, a set from a frozenset and 1.10 from 1.1, and has NaN."""
    assert ascii(found) == ascii(expected)


def assert_holds_its_content(name, chunks, areas):
    own = [
        (id_, text, {k: v for k, v in metadata.items() if not k.startswith("_privrag_")}, vector)
        for id_, text, metadata, vector in chunks
    ]
    assert_same(own, [(*fields, list(map(float, vector))) for *fields, vector in CHUNKS[name]])
    if name == "bob":
        assert sorted(areas) == SIDE_STORES
        assert areas["langchain/bytes/parents"] == content.PARENTS
        assert areas["llamaindex/data"] == content.CACHE
    else:
        assert_same(areas, AREAS.get(name, {}))


def test_the_product_opens_every_vault_whole(kb):
    for name, vault in open_all(kb).items():
        vault.verify()
        assert_holds_its_content(name, chunks_of(vault), areas_of(vault))


def test_the_product_finds_the_users_credentials_and_members(kb, scheme):
    assert sorted(kb.users()) == USERS
    alice = kb.unlock("alice", Passphrase(content.PASSPHRASE))
    assert (alice.scheme, alice.credentials()) == (scheme, ["default", "passphrase"])
    assert alice.search(content.TYPED[3], k=1)[0].id == "typed"
    assert alice.groups() == [("ward", "alice")]
    assert alice.group("ward").members() == {"bob": False, "carol": True}
    with pytest.raises(AuthenticationError):
        kb.unlock("dave", KEYS["alice"])


def test_langchain_opens_its_side_stores(kb):
    bob = kb.unlock("bob", KEYS["bob"])
    parents, records = PrivRAGByteStore(bob, "parents"), PrivRAGRecordManager(bob)
    keys = list(parents.yield_keys())
    assert dict(zip(keys, parents.mget(keys), strict=True)) == content.PARENTS
    assert sorted(records.list_keys(after=1.0)) == list(content.RECORDS)
    assert records.list_keys(group_ids=["letter.pdf"]) == ["hash-1"]
    bob.delete(["hash-2"])
    assert records.exists(list(content.RECORDS)) == [True, False]


def test_llamaindex_opens_its_nodes_and_side_stores(kb):
    bob = kb.unlock("bob", KEYS["bob"])
    context, nodes = storage_context(bob), make_fixtures.nodes()
    assert context.vector_store.get_nodes(["n0", "n1", "n2"]) == [*nodes, make_fixtures.pointer()]
    assert context.docstore.get_nodes(["n0", "n1"]) == [
        node.model_copy(update={"embedding": None}) for node in nodes
    ]
    assert context.docstore.get_document_hash("chart") == "the chart's hash"
    assert context.docstore.get_ref_doc_info("chart").node_ids == ["n0", "n1"]
    assert context.graph_store.get("bob") == [["avoids", "penicillin"]]
    assert PrivRAGKVStore(bob).get_all() == content.CACHE
    index = load_index_from_storage(context, "charts", embed_model=MockEmbedding(embed_dim=3))
    assert index.index_struct.nodes_dict == {"n0": "n0", "n1": "n1"}


def test_the_product_writes_on(frozen):
    later = ("later", "Added later.", {}, [3.0, 2.0, 1.0])
    with KnowledgeBase.open(frozen, KEYS["master"]) as kb:
        vaults = open_all(kb)
        for name in "public", *USERS, "ward as carol":
            make_fixtures.add(vaults[name], [later])
            vaults[name].verify()
        vaults["alice"].rekey(KEYS["alice"])
        kb.rekey(KEYS["master"])
    for name, vault in read_all(frozen).items():
        assert vault.chunks[-1] == later
        assert_holds_its_content(name, vault.chunks[:-1], vault.areas)


def test_a_newer_format_says_to_upgrade(frozen):
    with closing(sqlite3.connect(frozen)) as database, database:
        database.execute("UPDATE privrag_stores SET format = 2")
    with pytest.raises(FormatError, match=r"format 2.*upgrade privrag"):
        KnowledgeBase.open(frozen, KEYS["master"])
    with pytest.raises(reader.Refused, match="format"):
        read_all(frozen)


@pytest.mark.parametrize("written", ["frozen", "fresh"])
def test_the_reader_decrypts_what_the_product_does(written, scheme, request):
    path = request.getfixturevalue(written)
    read = read_all(path)
    with KnowledgeBase.open(path, KEYS["master"]) as kb:
        for name, vault in open_all(kb).items():
            assert_holds_its_content(name, read[name].chunks, read[name].areas)
            assert_same(read[name].chunks, chunks_of(vault))
            assert_same(sorted(read[name].areas.items()), sorted(areas_of(vault).items()))
    root = reader.Reader(path, RAW_KEYS["master"])
    alice = root.user("alice", content.PASSPHRASE)
    assert (alice.key, alice.entry["scheme"]) == (read["alice"].key, scheme)
    assert len(root.lineage) == 2
    assert len(alice.pages[""]) > 3
    assert (0 in alice.pages[""]) == (scheme == "chain")


@pytest.mark.parametrize(
    ("table", "column"),
    [
        ("stores", "sealed"),
        ("directory", "sealed"),
        ("heads", "sealed"),
        ("heads", "tag"),
        ("history", "tag"),
        ("pages", "vectors"),
        ("pages", "texts"),
        ("pages", "link"),
    ],
)
def test_the_reader_refuses_a_flipped_byte(frozen, table, column):
    chance = random.Random(0)
    update = f"UPDATE privrag_{table} SET {column} = ?1 WHERE {column} = ?2"
    with closing(sqlite3.connect(frozen, isolation_level=None)) as database:
        values = [value for [value] in database.execute(f"SELECT {column} FROM privrag_{table}")]
        for value in chance.choices(values, k=4):
            flipped = bytearray(value or b"\0")  # an empty link gains a byte
            flipped[chance.randrange(len(flipped))] ^= 1
            database.execute(update, (flipped, value))
            with pytest.raises(reader.Refused):
                read_all(frozen)
            database.execute(update, (value, flipped))
    assert read_all(frozen).keys() == CHUNKS.keys()


def test_the_reader_imports_nothing_of_privrag():
    imported = set()
    for node in ast.walk(ast.parse(Path(reader.__file__).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add("." * node.level + (node.module or ""))
    outside = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert outside == {"cryptography", "msgpack", "numpy"}


def test_a_frozen_knowledge_base_is_never_overwritten(tmp_path):
    (tmp_path / "chain.db").write_bytes(b"frozen")
    with pytest.raises(SystemExit, match="frozen"):
        make_fixtures.main(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"chain.db": b"frozen"}
