"""The commands, and the one place where errors become a line and an exit code."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import privrag
from privrag.cli import terminal, users
from privrag.cli.opening import MASTER, USER, chosen_vault, knowledge_base, location
from privrag.cli.options import KeyFile, MasterKeyFile, Paths, Public, User, Yes, command_group
from privrag.cli.terminal import Failure, Misuse, counted

app = command_group(
    "Encrypted, per-user search over documents.\n\n"
    "PRIVRAG_URL names the knowledge base: a file path or a postgresql:// URL. Keys come from "
    "key files, or from PRIVRAG_MASTER_KEY and PRIVRAG_KEY; without one, a passphrase is asked for."
)
app.add_typer(users.app, name="user")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        terminal.say(f"privrag {version('privrag')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def keygen() -> None:
    """Print a new key."""
    terminal.say(privrag.Key.generate().export())


@app.command()
def init(master_key_file: MasterKeyFile = None) -> None:
    """Create the knowledge base."""
    url, collection = location()
    master = MASTER.read(master_key_file, new=True)
    try:
        privrag.KnowledgeBase.create(url, master, collection=collection).close()
    except privrag.AlreadyExistsError:
        raise Failure("PRIVRAG_URL holds a knowledge base already") from None
    terminal.say("Created the knowledge base.")


@app.command()
def add(
    paths: Paths,
    user: User = None,
    public: Public = False,
    key_file: KeyFile = None,
    master_key_file: MasterKeyFile = None,
) -> None:
    """Add PDF, DOCX, HTML, Markdown, CSV and text files.

    Adding a file again replaces its chunks.
    """
    with chosen_vault(user, public, key_file, master_key_file) as (kb, vault):
        from privrag.cli.adding import add_files
        from privrag.cli.embedding import check_model
        from privrag.local import LocalEmbedder

        embedder = LocalEmbedder()
        check_model(embedder, vault, kb.public)
        if not add_files(vault, paths, embedder):
            raise typer.Exit(1)


@app.command()
def remove(
    paths: Paths,
    user: User = None,
    public: Public = False,
    key_file: KeyFile = None,
    master_key_file: MasterKeyFile = None,
) -> None:
    """Delete the chunks of files and folders.

    The files are left alone, and need not exist any more.
    """
    unknown = False
    with chosen_vault(user, public, key_file, master_key_file) as (_, vault):
        for path in paths:
            number = vault.delete(filter=_from_under(path))
            if number:
                terminal.say(f"Removed {counted(number, 'chunk')} of {path}.")
            else:
                terminal.warn("error", f"{path}: no chunk comes from there")
                unknown = True
    raise typer.Exit(int(unknown))


def _from_under(path: Path) -> "privrag.Filter":
    prefix = os.path.join(os.path.realpath(path), "")
    return lambda metadata: f"{metadata.get('source')}{os.sep}".startswith(prefix)


@app.command()
def search(
    question: Annotated[list[str], Argument(metavar="QUESTION", help="What to look for.")],
    user: User = None,
    public: Public = False,
    k: Annotated[int, Option("-k", min=1, metavar="N", help="How many hits.")] = 4,
    hybrid: Annotated[
        bool, Option("--hybrid", help="Match exact words too, such as names and codes.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print the hits as a JSON list.")] = False,
    key_file: KeyFile = None,
    master_key_file: MasterKeyFile = None,
) -> None:
    """Search a user's vault and the public corpus."""
    text = " ".join(question)
    if not text.strip():
        raise Misuse("the question is empty")
    with chosen_vault(user, public, key_file, master_key_file) as (kb, vault):
        from privrag.cli.embedding import check_model
        from privrag.local import LocalEmbedder

        embedder = LocalEmbedder()
        check_model(embedder, vault, kb.public)
        vector = embedder.embed([text])[0]
        hits = vault.search_hybrid(text, vector, k) if hybrid else vault.search(vector, k)
    (terminal.show_json if as_json else terminal.show_hits)(hits)


@app.command()
def verify(
    user: User = None, key_file: KeyFile = None, master_key_file: MasterKeyFile = None
) -> None:
    """Check stored data for tampering and damage.

    Checks the list of users and the public corpus, and with --user that user's vault too.
    """
    with knowledge_base(master_key_file) as kb:
        vaults = {"The public corpus": kb.public}
        if user is not None:
            vaults[f"The vault of {user}"] = kb.unlock(user, USER.read(key_file))
        with terminal.progress("Verifying"):
            terminal.say(f"The list of users is intact: {counted(len(kb.users()), 'user')}.")
            for name, vault in vaults.items():
                vault.verify()
                terminal.say(f"{name} is intact: {counted(vault.count(), 'chunk')}.")
    if user is None:
        terminal.warn("note", "no user's vault was checked: that takes --user and their credential")


@app.command()
def accept_restore(yes: Yes = False, master_key_file: MasterKeyFile = None) -> None:
    """Trust the database after restoring it from a backup."""
    url, collection = location()
    master = MASTER.read(master_key_file)
    terminal.confirm("Did you restore this database yourself, and accept what it has lost?", yes)
    privrag.KnowledgeBase.accept_restore(url, master, collection=collection)
    terminal.say("Accepted the restore.")


def run(arguments: list[str]) -> int:
    """Run one command and return its exit code."""
    if arguments in ([], ["user"]):
        arguments = [*arguments, "--help"]
    try:
        return int(app(arguments, prog_name="privrag", standalone_mode=False) or 0)
    except typer.TyperException as error:
        terminal.warn("error", error.format_message())
        return error.exit_code
    except typer.Abort:
        terminal.warn("error", "cancelled")
    except OSError as error:
        terminal.warn("error", str(error))
    except privrag.PrivRAGError as error:
        call = "call KnowledgeBase.accept_restore(url, master)"
        terminal.warn("error", str(error).replace(call, "run 'privrag accept-restore'"))
    return 1
