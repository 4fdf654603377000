import json
from typing import NamedTuple

import pytest

from privrag import local
from privrag.cli.commands import run


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Command:
    """Runs `privrag` in this process, with no terminal."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        return Result(run(list(map(str, arguments))), *self._capsys.readouterr())

    def ok(self, *arguments):
        result = self(*arguments)
        assert result.code == 0, result.err
        return result.out

    def error(self, *arguments):
        """The one line of a command that fails."""
        result = self(*arguments)
        assert result.code != 0
        [line] = result.err.splitlines()
        assert line.startswith("error: ")
        return line

    def hits(self, *arguments, user="alice"):
        return json.loads(self.ok("search", "--user", user, "--json", *arguments))


@pytest.fixture(scope="session")
def embedder():
    return local.LocalEmbedder()


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path, url, master, key, embedder):
    """The command in an empty folder, with its variables set and the model loaded already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIVRAG_URL", url)
    monkeypatch.setenv("PRIVRAG_MASTER_KEY", master.export())
    monkeypatch.setenv("PRIVRAG_KEY", key.export())
    monkeypatch.delenv("PRIVRAG_COLLECTION", raising=False)
    monkeypatch.delenv("PRIVRAG_NEW_KEY", raising=False)
    monkeypatch.setattr(local, "LocalEmbedder", lambda: embedder)
    return Command(capsys)


@pytest.fixture
def alice(kb, key):
    return kb.create_vault("alice", key)
