"""Turn files into the texts of their chunks."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from privrag.cli.terminal import KEY_TEXT
from privrag.extras import requires_extra

with requires_extra("cli"):
    # First, because it turns off the telemetry of onnxruntime, which markitdown imports too.
    from privrag.local import MAX_TOKENS, LocalEmbedder

    # isort: split
    from markitdown import DocumentConverter, ResourceLimitExceeded, StreamInfo, converters
    from semantic_text_splitter import TextSplitter

    from privrag.cli import pdf

FILE_BYTES = 128 << 20
_OVERLAP = 32
_SECTION = re.compile(r".{1,20000}(?:\Z|\n\n)|.{1,20000}\s|.{1,20000}", re.DOTALL)
_CHARACTERS_PER_TOKEN = 16

# The suffix decides. Left to sniff the content, markitdown would also unpack archives, and send
# audio to a transcription service. A CSV file stays as typed: its table converter cuts at every
# comma, also the one in "dose;2,5".
_CONVERTERS: dict[str, DocumentConverter] = {
    ".pdf": pdf.PdfConverter(),
    ".docx": converters.DocxConverter(),  # type: ignore[no-untyped-call]
    **dict.fromkeys((".html", ".htm", ".xhtml"), converters.HtmlConverter()),
    **dict.fromkeys(
        (".md", ".markdown", ".txt", ".text", ".rst", ".csv", ".tsv"),
        converters.PlainTextConverter(),
    ),
}
_LIGATURES = re.compile("[\ufb00-\ufb06]")


class Unreadable(Exception):
    """This file cannot go in. The message is the cause."""


class Found(NamedTuple):
    files: list[Path]
    skipped: list[Path]
    errors: list[OSError]


def source(path: Path) -> str:
    """The one name of a file, however it was spelled and from whichever folder."""
    return os.path.realpath(path)


def find(paths: Iterable[Path]) -> Found:
    """The named files, and the documents under the named folders, each once.

    Within a folder, hidden entries are passed over, and links are skipped: one could point at a
    file that was never meant to go in.
    """
    files: dict[str, Path] = {}
    skipped: list[Path] = []
    errors: list[OSError] = []
    for path in paths:
        if not os.path.isdir(path):
            files.setdefault(source(path), path)
            continue
        for folder, folders, names in os.walk(path, onerror=errors.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            skipped += [link for name in folders if os.path.islink(link := Path(folder, name))]
            # Word keeps a "~$" lock file beside an open document.
            for name in sorted(name for name in names if not name.startswith((".", "~$"))):
                file = Path(folder, name)
                if file.suffix.lower() in _CONVERTERS and not os.path.islink(file):
                    files.setdefault(source(file), file)
                else:
                    skipped.append(file)
    return Found(list(files.values()), skipped, errors)


def _convert(path: Path) -> str:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if not path.is_file() or suffix not in _CONVERTERS:
        raise Unreadable(f"its type is not one of {' '.join(_CONVERTERS)}")
    if size > FILE_BYTES:
        raise Unreadable(f"it is larger than {FILE_BYTES >> 20} MiB")
    with path.open("rb") as stream:
        try:
            return _CONVERTERS[suffix].convert(stream, StreamInfo(extension=suffix)).markdown
        except ResourceLimitExceeded as error:
            raise Unreadable(f"it is too large to convert ({error})") from None
        except Exception as error:
            if pdf.is_locked(error):
                raise Unreadable("it is encrypted: save a copy without the password") from None
            raise Unreadable(
                f"it is damaged, locked or not a {suffix} file ({type(error).__name__})"
            ) from None


def read(path: Path) -> str:
    try:
        text = _convert(path)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    text = "\n".join(line.rstrip() for line in text.lstrip("\ufeff").splitlines())
    # The splitter takes quadratic time on a run of empty lines.
    text = re.sub(r"\n{3,}", "\n\n", text)
    if not text.strip():
        scan = ": if it is a scan, run OCR on it first" if path.suffix.lower() == ".pdf" else ""
        raise Unreadable(f"it has no text{scan}")
    if KEY_TEXT.search(text):
        raise Unreadable("it holds a privrag key, which searches would give away")
    # Typeset text joins "fi" into one character, which the model does not know.
    return _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def split(text: str, embedder: LocalEmbedder) -> list[str]:
    """Pieces that the model reads whole, cut at paragraphs and sentences where possible."""

    def size(piece: str) -> int:
        # An endless word is one token to the model, so length counts too.
        floor = len(piece) // _CHARACTERS_PER_TOKEN
        return floor if floor > MAX_TOKENS else max(floor, embedder.count_tokens(piece))

    # Sections first, or a text with no full stop is searched for one from every piece.
    sections = _SECTION.findall(text)
    splitter = TextSplitter.from_callback(size, MAX_TOKENS, _OVERLAP)
    return [piece for section in sections for piece in splitter.chunks(section)]
