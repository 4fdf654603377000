"""The local embedding model, for LangChain."""

from os import PathLike

from langchain_core.embeddings import Embeddings


class LocalEmbeddings(Embeddings):
    """MiniLM on this machine, so that no text has to leave it. Needs the `local` extra.

    The first use downloads the model into `cache_dir`; see `privrag.local.LocalEmbedder`.
    """

    def __init__(self, cache_dir: str | PathLike[str] | None = None) -> None:
        from privrag.local import LocalEmbedder

        self._embedder = LocalEmbedder(cache_dir)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        vectors: list[list[float]] = self._embedder.embed(texts).tolist()
        return vectors

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]
