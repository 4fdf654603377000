"""Turn folders of text into the vectors.npy and texts.json that the speed benchmarks take.

Debian's linux-doc-6.1 and python3.11-doc hold enough, under usr/share/doc/*/html/_sources.
"""

import argparse
import json
import random
import re
from bisect import bisect_right
from pathlib import Path

import numpy as np

from privrag.local import LocalEmbedder

SHORTEST = 90
BATCH = 2_000


def paragraphs(folders: list[Path]) -> list[str]:
    """The distinct paragraphs of every .txt file, in a seeded random order."""
    found: dict[str, None] = {}
    for path in sorted(str(path) for folder in folders for path in folder.rglob("*.txt")):
        for block in re.split(r"\n\s*\n", Path(path).read_text("utf-8", "replace")):
            if len(paragraph := " ".join(block.split())) >= SHORTEST:
                found[paragraph] = None
    texts = list(found)
    random.Random(0).shuffle(texts)
    return texts


def opening(embedder: LocalEmbedder, text: str, tokens: int) -> str:
    """As much of the text as fits in so many tokens. Short inputs keep embedding to minutes."""
    ends = range(1, min(len(text), 300) + 1)
    return text[: bisect_right(ends, tokens, key=lambda end: embedder.count_tokens(text[:end]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    parser.add_argument("--count", type=int, default=101_000, help="paragraphs to keep")
    parser.add_argument("--tokens", type=int, default=32, help="tokens embedded of each")
    options = parser.parse_args()
    texts = paragraphs(options.folders)[: options.count]
    if not texts:
        parser.error(f"found no .txt file with a paragraph of {SHORTEST} characters")
    embedder = LocalEmbedder()
    batches = []
    for start in range(0, len(texts), BATCH):
        cut = [opening(embedder, text, options.tokens) for text in texts[start : start + BATCH]]
        batches.append(embedder.embed(cut))
        print(f"{start + len(batches[-1]):,} of {len(texts):,}", flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    np.save(options.out / "vectors.npy", np.concatenate(batches))
    (options.out / "texts.json").write_text(json.dumps(texts))


if __name__ == "__main__":
    main()
