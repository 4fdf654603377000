"""`privrag user ...`"""

from typing import Annotated, Literal

from typer import Argument, Option

import privrag
from privrag.cli import terminal
from privrag.cli.opening import NEW, USER, knowledge_base
from privrag.cli.options import KeyFile, MasterKeyFile, NewKeyFile, Yes, command_group
from privrag.cli.terminal import Failure

app = command_group("Add, list, erase and re-key users.")

Name = Annotated[str, Argument(metavar="NAME", help="The user's name.")]


def _report_exposed(groups: "list[privrag.GroupName]") -> None:
    for name, owner in groups:
        terminal.warn("note", f"the old keys still open the group {name}: {owner} should re-key it")


@app.command()
def add(
    name: Name,
    scheme: Annotated[
        Literal["records", "chain"], Option(help="How pages are stored.")
    ] = "records",
    key_file: KeyFile = None,
    master_key_file: MasterKeyFile = None,
) -> None:
    """Create a user's vault."""
    with knowledge_base(master_key_file) as kb:
        try:
            kb.create_vault(name, USER.read(key_file, new=True), scheme)
        except privrag.AlreadyExistsError:
            raise Failure("a user with this name exists already") from None
    terminal.say(f"Added {name}.")


@app.command("list")
def list_users(master_key_file: MasterKeyFile = None) -> None:
    """Print the users' names, one to a line."""
    with knowledge_base(master_key_file) as kb:
        for name in kb.users():
            terminal.say(name)


@app.command()
def erase(
    name: Name,
    groups: Annotated[
        bool, Option("--groups", help="Also erase the user's groups that others use.")
    ] = False,
    yes: Yes = False,
    master_key_file: MasterKeyFile = None,
) -> None:
    """Erase a user's vault for good. Needs no key of theirs."""
    with knowledge_base(master_key_file) as kb:
        if name not in kb.users():
            raise Failure("there is no such user")
        terminal.confirm(f"Erase {name!r} and all their data for good?", yes)
        try:
            _report_exposed(kb.erase(name, groups=groups))
        except privrag.PrivRAGError as error:
            raise Failure(str(error).replace("groups=True", "--groups")) from None
    terminal.say(f"Erased {name}.")


@app.command()
def rekey(
    name: Name,
    key_file: KeyFile = None,
    new_key_file: NewKeyFile = None,
    master_key_file: MasterKeyFile = None,
) -> None:
    """Seal a vault again, with a new credential as its only one."""
    with knowledge_base(master_key_file) as kb:
        vault = kb.unlock(name, USER.read(key_file))
        credential = NEW.read(new_key_file, new=True)
        with terminal.progress("Re-keying") as report:
            exposed = vault.rekey(credential, progress=report)
    _report_exposed(exposed)
    terminal.say(f"Re-keyed {name}. Only the new credential opens the vault.")
