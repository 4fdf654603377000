"""Put files into a vault, one write for each."""

from pathlib import Path

import numpy as np

from privrag import Vault
from privrag.cli import documents, terminal
from privrag.cli.terminal import counted
from privrag.local import LocalEmbedder

_STEP = 128


def add_files(vault: Vault, paths: list[Path], embedder: LocalEmbedder) -> bool:
    """A file that cannot be read is named, and the rest go in. True if all went in."""
    files, skipped, errors = documents.find(paths)
    for path in skipped:
        terminal.warn("skipped", f"{path}: a link, or not a type of document that add reads")
    for error in errors:
        terminal.warn("error", f"{error.filename}: {error.strerror}")
    if not files:
        raise terminal.Failure("found no documents to add")
    added = chunks = 0
    with terminal.progress("Adding") as report:
        for done, path in enumerate(files):
            report(done, len(files))
            try:
                texts = documents.split(documents.read(path), embedder)
            except documents.Unreadable as cause:
                terminal.warn("error", f"{path}: {cause}")
                continue
            vectors = []
            for start in range(0, len(texts), _STEP):
                report(done + start / len(texts), len(files))
                vectors.append(embedder.embed(texts[start : start + _STEP]))
            origin = {"source": documents.source(path)}
            metadatas = [{**origin, "chunk": number} for number in range(len(texts))]
            vault.add(texts, np.concatenate(vectors), metadatas, replace=origin)
            added, chunks = added + 1, chunks + len(texts)
    terminal.say(f"Added {added} of {counted(len(files), 'file')}, in {counted(chunks, 'chunk')}.")
    return added == len(files) and not errors
