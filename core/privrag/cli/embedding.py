"""Keep a vault to one embedding model, whoever filled it."""

import numpy as np

from privrag import Chunk, InvalidValueError, Vault
from privrag.cli.terminal import Failure
from privrag.local import DIMENSION, MODEL, LocalEmbedder

_SAMPLE = 8
# Close relatives of the model, such as multi-qa-MiniLM, give cosines of up to 0.8 to its vectors.
_SAME = 0.9


def _as_node(chunk: Chunk) -> str:
    """The text as LlamaIndex embeds it: below the metadata that the node does not exclude."""
    excluded = chunk.metadata.get("_privrag_fields", {}).get("excluded_embed_metadata_keys", ())
    lines = [
        f"{key}: {value}"
        for key, value in chunk.metadata.items()
        if key not in excluded and not str(key).startswith("_privrag_")
    ]
    return "\n".join([*lines, chunk.text])


def _made_by(embedder: LocalEmbedder, chunk: Chunk) -> bool:
    bar = _SAME * np.linalg.norm(chunk.vector)
    texts = chunk.text, _as_node(chunk)
    return any(embedder.embed([text])[0] @ chunk.vector > bar for text in texts)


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
