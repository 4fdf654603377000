import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from privrag import Key, KnowledgeBase


def test_keygen_prints_only_a_new_key(cli):
    first, second = cli("keygen"), cli("keygen")
    assert first == (0, Key.parse(first.out).export() + "\n", "")
    assert first.out != second.out


def test_a_users_life(cli, url, master, scheme, monkeypatch):
    assert "privrag init" in cli.error("user", "list")
    assert not Path(url).exists()
    cli.ok("init")
    assert "already" in cli.error("init")
    cli.ok("user", "add", "bob")
    cli.ok("user", "add", "alice", "--scheme", scheme)
    assert "already" in cli.error("user", "add", "alice")
    assert cli.ok("user", "list") == "alice\nbob\n"
    Path("note.txt").write_text("The gate code is 4711.")
    cli.ok("add", "--user", "alice", "note.txt")

    new = Key.generate()
    Path("new.key").write_text(new.export())
    cli.ok("user", "rekey", "alice", "--new-key-file", "new.key")
    assert "wrong credential" in cli.error("verify", "--user", "alice")
    assert "4711" in cli.hits("--key-file", "new.key", "gate")[0]["text"]
    with KnowledgeBase.open(url, master) as kb:
        assert kb.unlock("alice", new).scheme == scheme

    monkeypatch.delenv("PRIVRAG_KEY")
    assert "--yes" in cli.error("user", "erase", "alice")
    assert cli.ok("user", "list") == "alice\nbob\n"
    cli.ok("user", "erase", "alice", "--yes")
    assert cli.ok("user", "list") == "bob\n"
    assert "no such user" in cli.error("user", "erase", "alice", "--yes")


def test_postgres_and_collections(cli, postgres, monkeypatch):
    monkeypatch.setenv("PRIVRAG_URL", postgres.new_url())
    cli.ok("init")
    cli.ok("user", "add", "alice")
    assert cli.ok("user", "list") == "alice\n"
    monkeypatch.setenv("PRIVRAG_COLLECTION", "other")
    cli.ok("init")
    assert cli.ok("user", "list") == ""


def test_erase_spares_a_shared_group_unless_told(cli, kb, alice, key):
    kb.create_vault("bob", key)
    alice.create_group("ward").grant("bob")
    assert "--groups" in cli.error("user", "erase", "alice", "--yes")
    cli.ok("user", "erase", "alice", "--yes", "--groups")
    assert kb.users() == ["bob"]


def test_rekey_names_the_groups_that_the_old_key_opens(cli, kb, alice, key, monkeypatch):
    kb.create_vault("bob", key).create_group("ward").grant("alice")
    monkeypatch.setenv("PRIVRAG_NEW_KEY", Key.generate().export())
    assert "ward: bob" in cli("user", "rekey", "alice").err


@pytest.mark.parametrize("form", ["{}", "{}\r\n", "\ufeff{}\n", "  {}\n\n"])
def test_key_files_win_over_the_environment(cli, alice, master, key, monkeypatch, form):
    for variable, secret in {"PRIVRAG_MASTER_KEY": master, "PRIVRAG_KEY": key}.items():
        monkeypatch.setenv(variable, Key.generate().export())
        Path(variable).write_bytes(form.format(secret.export()).encode())
    files = "--master-key-file", "PRIVRAG_MASTER_KEY", "--key-file", "PRIVRAG_KEY"
    assert "alice is intact" in cli.ok("verify", "--user", "alice", *files)


@pytest.mark.parametrize("variable", ["PRIVRAG_URL", "PRIVRAG_MASTER_KEY", "PRIVRAG_KEY"])
def test_a_missing_or_empty_variable_is_named(cli, alice, monkeypatch, variable):
    monkeypatch.setenv(variable, "")
    assert variable in cli.error("verify", "--user", "alice")
    monkeypatch.delenv(variable)
    assert variable in cli.error("verify", "--user", "alice")


def test_a_key_typed_as_an_argument_is_not_echoed(cli, alice, key):
    text = key.export()
    for mistake in (["--key-file", text], [text], [f"--key={text}"]):
        assert text[12:] not in cli.error("verify", "--user", "alice", *mistake)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nonsense"], "nonsense"),
        (["add", "a.txt"], "--user NAME or --public"),
        (["add", "--public", "--user", "alice", "a.txt"], "--user NAME or --public"),
        (["add", "--user", "", "a.txt"], "name"),
        (["search", "--user", "alice", "-k", "0", "x"], "-k"),
        (["search", "--user", "alice", " "], "empty"),
        (["search", "--user", "nobody", "x"], "unknown user"),
        (["user", "add", "bob", "--scheme", "plain"], "records"),
    ],
)
def test_mistakes_get_one_line(cli, alice, arguments, cause):
    assert cause in cli.error(*arguments)


def test_verify_finds_damage(cli, alice, url):
    alice.add(["text"], [[1.0, 0.0]])
    assert "alice is intact: 1 chunk." in cli.ok("verify", "--user", "alice")
    with closing(sqlite3.connect(url)) as database, database:
        database.execute("UPDATE privrag_pages SET texts = zeroblob(length(texts))")
    cli.error("verify", "--user", "alice")
    assert "no user's vault was checked" in cli("verify").err


def test_a_restore_must_be_accepted(cli, url):
    cli.ok("init")
    cli.ok("user", "add", "alice")
    shutil.copy(url, "backup")
    Path("note.txt").write_text("Written after the backup.")
    cli.ok("add", "--user", "alice", "note.txt")
    shutil.copy("backup", url)
    assert "--yes" in cli.error("accept-restore")
    assert "privrag accept-restore" in cli.error("verify", "--user", "alice")
    cli.ok("accept-restore", "--yes")
    assert "0 chunks" in cli.ok("verify", "--user", "alice")
