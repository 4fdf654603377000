"""Keep a vault to one embedding model, whoever filled it."""

import numpy as np

from privrag import Chunk, InvalidValueError, Vault
from privrag.cli.terminal import Failure
from privrag.local import DIMENSION, MODEL, LocalEmbedder

_SAMPLE = 8
_SAME_TEXT = 0.95
# LlamaIndex embeds a node's metadata together with its text, so its vectors match less closely.
_SAME_NODE = 0.7


def _made_by(embedder: LocalEmbedder, chunk: Chunk) -> bool:
    texts, bar = [chunk.text], _SAME_TEXT
    own = {k: v for k, v in chunk.metadata.items() if not str(k).startswith("_privrag_")}
    if len(own) < len(chunk.metadata):
        lines = "\n".join(f"{key}: {value}" for key, value in own.items())
        texts, bar = [chunk.text, f"{lines}\n\n{chunk.text}"], _SAME_NODE
    return bool((embedder.embed(texts) @ chunk.vector).max() > bar * np.linalg.norm(chunk.vector))


def check_model(embedder: LocalEmbedder, *vaults: Vault) -> None:
    """Embed stored chunks again, and refuse if the vectors differ from the stored ones.

    A recorded model name would be missing from vaults that applications filled, and stale in
    those that they refilled.
    """
    for vault in {vault.source: vault for vault in vaults}.values():
        try:
            hits = vault.search(np.ones(DIMENSION), _SAMPLE, public=False, exact=True)
        except InvalidValueError:
            same = False  # Another number of dimensions.
        else:
            sample = vault.get(hit.id for hit in hits)
            same = not sample or any(_made_by(embedder, chunk) for chunk in sample)
        if not same:
            name = "the public corpus" if vault.source == "public" else "the vault"
            raise Failure(
                f"{name} holds vectors of another embedding model than {MODEL}, and models do not "
                "mix: use the Python API with that model, or another PRIVRAG_COLLECTION"
            )
