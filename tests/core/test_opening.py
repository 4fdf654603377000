"""Creating and opening: a mistake gets a clear error, and nothing is written."""

import logging
import os
import random
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from privrag import (
    AlreadyExistsError,
    AuthenticationError,
    ClosedError,
    FormatError,
    IntegrityError,
    InvalidTypeError,
    InvalidValueError,
    Key,
    KnowledgeBase,
    NotFoundError,
    PrivRAGError,
    StorageError,
)
from tests.support.holder import holding
from tests.support.notes import add, held
from tests.support.postgres import PASSWORD


def open_or_create(url, master):
    return KnowledgeBase.create(url, master, exist_ok=True)


WAYS_IN = [KnowledgeBase.open, open_or_create, KnowledgeBase.accept_restore]


def refused(url, master, error, message, ways=WAYS_IN):
    with holding(url) as holder:
        before = holder.dump()
        for way_in in ways:
            with pytest.raises(error, match=message):
                way_in(url, master)
        assert holder.dump() == before


def test_a_wrong_master(kb, url):
    refused(url, Key.generate(), AuthenticationError, "master credential")


def test_creating_twice(kb, url, master):
    refused(url, master, AlreadyExistsError, "exist_ok", [KnowledgeBase.create])


def test_a_newer_format(kb, url, master):
    with holding(url) as holder:
        holder.run("UPDATE privrag_stores SET format = 2")
    refused(url, master, FormatError, "format 2.*upgrade")


def test_a_lost_store_secret_is_no_fresh_start(vault, url, master):
    with holding(url) as holder:
        holder.run("DELETE FROM privrag_stores")
    refused(url, master, IntegrityError, "missing", [open_or_create, KnowledgeBase.create])


def test_an_empty_postgresql_schema_stays_empty(postgres, master):
    ways = [KnowledgeBase.open, KnowledgeBase.accept_restore]
    refused(postgres.new_url(), master, NotFoundError, "KnowledgeBase.create", ways)


def test_a_missing_file_or_folder(tmp_path, master):
    for path in (tmp_path / "kb.db", tmp_path / "no" / "kb.db", tmp_path):
        for way_in in (KnowledgeBase.open, KnowledgeBase.accept_restore):
            with pytest.raises(NotFoundError, match="no database file"):
                way_in(path, master)
    for path in (tmp_path / "no" / "kb.db", tmp_path, tmp_path / ("x" * 300)):
        with pytest.raises(PrivRAGError, match=tmp_path.name):
            KnowledgeBase.create(path, master)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["text", "one byte", "noise", "DELETE", "WAL"])
def test_a_foreign_file_is_left_as_it_is(tmp_path, master, kind):
    path = tmp_path / "theirs.db"
    content = {"text": b"a,b\n1,2\n", "one byte": b"x", "noise": random.Random(0).randbytes(9999)}
    if kind in content:
        path.write_bytes(content[kind])
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA journal_mode = {kind}; CREATE TABLE theirs (a)")
    before = path.read_bytes()
    for way_in in (*WAYS_IN, KnowledgeBase.create):
        with pytest.raises(FormatError, match="not a privrag database"):
            way_in(path, master)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "name", ["a b.db", "é?x=1#%41.db", "bob@work.db", "10:30.db", "postgres.db"]
)
def test_a_file_may_have_any_name_and_is_private(tmp_path, monkeypatch, master, name):
    monkeypatch.chdir(tmp_path)
    with KnowledgeBase.create(name, master) as kb:
        add(kb.public, "p")
        assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}
    with KnowledgeBase.open(tmp_path / name, master) as kb:
        assert held(kb.public) == {"p"}


@pytest.mark.parametrize("bad", [None, 7, b"kb.db", "", "a\0b", "\ud800.db", "sqlite:///kb.db"])
def test_what_is_no_url(tmp_path, monkeypatch, master, bad):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidValueError if isinstance(bad, str) else InvalidTypeError):
        KnowledgeBase.create(bad, master)
    assert list(tmp_path.iterdir()) == []


def test_postgresql_urls_as_people_write_them(postgres, master):
    url = postgres.new_url()
    KnowledgeBase.create(url, master).close()
    rest = url.removeprefix("postgresql")
    for variant in (f"postgres{rest}", f"postgresql+psycopg{rest}", f" {url}\n"):
        with KnowledgeBase.open(variant, master) as kb:
            assert kb.users() == []


def all_that_shows(way_in, url, master, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(PrivRAGError) as caught:
        way_in(url, master)
    return "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_real_servers_refusal_shows_no_password(postgres, master, caplog):
    wrong_password = postgres.url.replace(PASSWORD, PASSWORD + "x")
    for url, cause in [(wrong_password, "authentication"), (postgres.url + "x", "does not exist")]:
        shown = all_that_shows(KnowledgeBase.open, url, master, caplog)
        assert cause in shown
        assert PASSWORD not in shown


SHAPES = [
    "postgresql://app:{}@db:5432/kb",
    "postgresql://app:{}@db:port/kb?nonsense",
    "postgresql://app:{}@[::1/kb",
    "postgresql://app:{}",
    "postgresql://app:{}:db/kb",
    "postgresql:///app:{}@db/kb",
    "postgresql:/app:{}@db/kb",
    "postgresql//app:{}@db/kb",
    "Postgres+psycopg:app:{}@db/kb",
    "postgress://app:{}@db/kb",
    '"postgresql://app:{}@db/kb"',
    "DATABASE_URL=postgresql://app:{}@db/kb",
    "app:{}@db/kb",
    "//app:{}@db/kb",
    "host=db password={}",
    "Server=db;Password={};",
]
MIDDLES = ["", *"@/?#%:, []&=\n\0é\ud800", "%00", "%zz", "@@", "/?user=", "@x?user=", "?host="]


@pytest.mark.parametrize("shape", SHAPES)
def test_no_malformed_url_shows_its_password(shape, tmp_path, monkeypatch, master, caplog):
    def connect(conninfo="", **settings):
        """Stands in for the network, and quotes all that libpq may: everything but the password."""
        settings = psycopg.conninfo.conninfo_to_dict(conninfo) | settings | {"password": None}
        raise psycopg.OperationalError(f"connection failed: {settings}")

    monkeypatch.setattr(psycopg, "connect", connect)
    monkeypatch.setattr(psycopg.Connection, "connect", connect)
    monkeypatch.chdir(tmp_path)
    for middle in MIDDLES:
        url = shape.format(f"Left9{middle}Right9")
        if "@" in middle and "@" not in shape and "://" in shape:
            continue  # this is a well-formed URL, whose host is the right half
        for given in (url, Path(url)):
            for way_in in (KnowledgeBase.open, KnowledgeBase.create):
                shown = all_that_shows(way_in, given, master, caplog)
                assert "Left9" not in shown and "Right9" not in shown, ascii(url)
    assert list(tmp_path.iterdir()) == []


def test_collections_are_independent(kb, vault, url, master, key, scheme):
    add(vault, "first")
    add(kb.public, "first public")
    with pytest.raises(NotFoundError, match="collection"):
        KnowledgeBase.open(url, master, collection="second")
    with KnowledgeBase.create(url, master, collection="second") as second:
        assert (second.users(), second.public.count()) == ([], 0)
        other = second.create_vault("alice", key, scheme)
        other.add(["of another size"], [[1, 2, 3]], ids=["second"])
        assert [hit.id for hit in other.search([1, 2, 3], 9)] == ["second"]
        second.rekey(new_master := Key.generate())
        second.erase("alice")
    KnowledgeBase.accept_restore(url, new_master, collection="second")
    add(vault, "more")
    with KnowledgeBase.open(url, master) as first:
        assert held(first.unlock("alice", key)) == {"first", "more"}
        assert held(first.public) == {"first public"}


def test_another_collections_store_secret_opens_nothing(kb, url, master):
    KnowledgeBase.create(url, master, collection="second").close()
    with holding(url) as holder:
        one, two = holder.rows("privrag_stores")
        swapped = [one | {"sealed": two["sealed"]}, two | {"sealed": one["sealed"]}]
        holder.load({"privrag_stores": swapped})
    refused(url, master, AuthenticationError, "master credential")


@pytest.mark.parametrize("obstacle", ["state", "state/checkpoints.db"])
def test_an_unusable_state_folder_names_the_setting(kb, url, master, tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).write_text("a file in the way")
    with pytest.raises(StorageError, match="PRIVRAG_STATE_DIR or state_dir"):
        KnowledgeBase.open(url, master, state_dir=tmp_path / "state")
    with pytest.raises(StorageError, match="PRIVRAG_STATE_DIR or state_dir"):
        KnowledgeBase.create(url, master, collection="new", state_dir=tmp_path / "state")
    KnowledgeBase.create(url, master, collection="new").close()


def test_a_knowledge_base_in_memory_touches_no_file(tmp_path, monkeypatch, master, key, scheme):
    monkeypatch.chdir(tmp_path)
    with KnowledgeBase.create(":memory:", master, state_dir=tmp_path / "state") as kb:
        add(kb.create_vault("alice", key, scheme), "a")
        kb.lock("alice")
        assert held(kb.unlock("alice", key)) == {"a"}
    assert list(tmp_path.iterdir()) == []


def test_closing_ends_every_handle_and_keeps_no_descriptor(kb, url, master, key):
    before = len(os.listdir("/dev/fd"))
    for number in range(5):
        with KnowledgeBase.open(url, master) as other:
            add(vault := other.create_vault(f"user{number}", key), "a")
        with pytest.raises(AuthenticationError):
            KnowledgeBase.open(url, key)
    assert len(os.listdir("/dev/fd")) <= before + 4  # SQLite keeps a few for the open client
    other.close()
    for call in (other.users, vault.count, vault.area("side").keys, other.public.clear):
        with pytest.raises(ClosedError):
            call()
