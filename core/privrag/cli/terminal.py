"""All that the command prints or asks. No control character gets past this module."""

import json
import math
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TextIO

import typer

import privrag

KEY_TEXT = re.compile(r"privrag-key-[a-z2-7]{40,}", re.IGNORECASE)

# C0 and C1 controls, line separators, and the marks that reorder a line.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Failure(typer.TyperException):
    """Ends the command, with its message as the one line of error."""


class Misuse(Failure):
    exit_code = 2


def _write(line: str, stream: TextIO) -> None:
    visible = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], line)
    encoding = stream.encoding or "utf-8"
    print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(line: str) -> None:
    _write(line, sys.stdout)


def warn(label: str, message: str) -> None:
    """A message may quote an argument, and a key may have been typed as one by mistake."""
    _write(f"{label}: {KEY_TEXT.sub('<key>', message)}", sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Failure("this cannot be undone, and there is no terminal to ask on: pass --yes")
    typer.confirm(question, abort=True, err=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float], None]]:
    """A bar on standard error, if that is a terminal. Call the result with (done, total)."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show_hits(hits: "list[privrag.Hit]") -> None:
    for rank, hit in enumerate(hits, 1):
        say(f"{rank}. {hit.score:.3f}  {hit.source}  {hit.metadata.get('source', hit.id)}")
        for line in textwrap.indent(hit.text.expandtabs(4), "   ").splitlines():
            say(line)
        say("")
    if not hits:
        warn("note", "no hits")


def _for_json(value: object) -> object:
    """Metadata may hold dates, bytes and NaN, which JSON lacks. They become strings."""
    if isinstance(value, dict):
        return {str(key): _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or isinstance(value, str | int | None) else str(value)


def show_json(hits: "list[privrag.Hit]") -> None:
    rows = [asdict(hit) for hit in hits]
    for row in rows:
        own = row["metadata"].items()
        row["metadata"] = {k: v for k, v in own if not str(k).startswith("_privrag_")}
    say(json.dumps(_for_json(rows)))
