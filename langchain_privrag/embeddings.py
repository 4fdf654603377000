"""The local embedding model, for LangChain."""

from typing import Any

from langchain_core.embeddings import Embeddings


class LocalEmbeddings(Embeddings):
    """MiniLM on this machine, so that no text has to leave it. Needs the `local` extra.

    Takes the arguments of `privrag.local.LocalEmbedder`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        from privrag.local import LocalEmbedder

        self._embedder = LocalEmbedder(*args, **kwargs)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        vectors: list[list[float]] = self._embedder.embed(texts).tolist()
        return vectors

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]
