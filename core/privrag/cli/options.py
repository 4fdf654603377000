"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from privrag.cli.opening import MASTER, NEW, USER, Secret


def _key_file(secret: Secret, whose: str) -> object:
    text = f"{whose} key. Without it: {secret.variable}, then a prompt for a passphrase."
    return Option(secret.option, metavar="FILE", help=text, readable=False)


def path(text: str) -> Path:
    """An unset shell variable must not stand for the current folder."""
    if not text:
        raise BadParameter("a path is empty")
    return Path(text)


MasterKeyFile = Annotated[Path | None, _key_file(MASTER, "The master")]
KeyFile = Annotated[Path | None, _key_file(USER, "The user's")]
NewKeyFile = Annotated[Path | None, _key_file(NEW, "The user's new")]
User = Annotated[str | None, Option("--user", "-u", metavar="NAME", help="This user's vault.")]
Public = Annotated[bool, Option("--public", help="The public corpus, which every user reads.")]
Paths = Annotated[list[Path], Argument(metavar="PATH", help="Files or folders.", parser=path)]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]


def command_group(text: str) -> Typer:
    # Plain help, because importing Rich would double the time that it takes.
    return Typer(
        help=text,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
