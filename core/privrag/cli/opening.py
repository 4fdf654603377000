"""Find the knowledge base and the credentials: key files, the environment, then a prompt."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import typer

import privrag
from privrag.cli.terminal import Failure, Misuse


class Secret(NamedTuple):
    """Where one credential comes from."""

    option: str
    variable: str
    prompt: str

    def read(self, file: Path | None, *, new: bool = False) -> "privrag.Credential":
        """A `new` passphrase is typed twice."""
        try:
            if file is not None:
                with file.open("rb") as stream:
                    return privrag.Key.parse(stream.read(1024).decode(errors="replace"))
            if self.variable in os.environ:
                return privrag.Key.parse(os.environ[self.variable])
        except OSError as error:
            raise Failure(f"{self.option}: {error.strerror}") from None
        except privrag.InvalidValueError as error:
            raise Failure(f"{self.option if file else self.variable}: {error}") from None
        if not sys.stdin.isatty():
            raise Failure(
                f"set {self.variable} or pass {self.option}: "
                "there is no terminal to ask for a passphrase on"
            )
        typed = typer.prompt(self.prompt, hide_input=True, confirmation_prompt=new, err=True)
        if typed.strip().lower().startswith("privrag-key-"):
            return privrag.Key.parse(typed)
        return privrag.Passphrase(typed)


MASTER = Secret("--master-key-file", "PRIVRAG_MASTER_KEY", "Master passphrase")
USER = Secret("--key-file", "PRIVRAG_KEY", "User's passphrase")
NEW = Secret("--new-key-file", "PRIVRAG_NEW_KEY", "User's new passphrase")


def location() -> tuple[str, str]:
    """The URL and the collection. The URL is no argument, as it may hold a password."""
    url = os.environ.get("PRIVRAG_URL")
    if not url or url == ":memory:":
        raise Failure("set PRIVRAG_URL to a file path or a postgresql:// URL")
    return url, os.environ.get("PRIVRAG_COLLECTION") or "default"


def knowledge_base(master_key_file: Path | None) -> "privrag.KnowledgeBase":
    url, collection = location()
    try:
        return privrag.KnowledgeBase.open(url, MASTER.read(master_key_file), collection=collection)
    except privrag.NotFoundError:
        raise Failure(
            "PRIVRAG_URL holds no knowledge base: check it, or run 'privrag init'"
        ) from None


@contextmanager
def chosen_vault(
    user: str | None, public: bool, key_file: Path | None, master_key_file: Path | None
) -> "Iterator[tuple[privrag.KnowledgeBase, privrag.Vault]]":
    """The vault that `--user` or `--public` names."""
    if public == (user is not None):
        raise Misuse("give either --user NAME or --public")
    with knowledge_base(master_key_file) as kb:
        yield kb, kb.public if user is None else kb.unlock(user, USER.read(key_file))
