"""The local embedding model, for LlamaIndex."""

from asyncio import to_thread
from os import PathLike, fspath
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding, Embedding
from pydantic import PrivateAttr

from privrag import InvalidValueError

# The model sorts a batch by length and splits it again, so a large one needs the least padding.
_BATCH = 512


class LocalEmbedding(BaseEmbedding):
    """MiniLM on this machine, so that no text has to leave it. Needs the `local` extra.

    `cache_dir` is where the model is kept. Other arguments are `BaseEmbedding`'s.
    """

    cache_dir: str | None = None
    _embedder: Any = PrivateAttr()

    def __init__(self, cache_dir: str | PathLike[str] | None = None, **kwargs: Any) -> None:
        from privrag import local

        super().__init__(**{"embed_batch_size": _BATCH, **kwargs, "model_name": local.MODEL})
        if kwargs.get("model_name", local.MODEL) != local.MODEL:
            raise InvalidValueError(f"the only local model is {local.MODEL}")
        self.cache_dir = None if cache_dir is None else fspath(cache_dir)
        self._embedder = local.LocalEmbedder(cache_dir)

    @classmethod
    def class_name(cls) -> str:
        return "LocalEmbedding"

    def __getstate__(self) -> dict[str, Any]:
        """A pipeline's workers load the model anew. The base class would strip this object's."""
        return {"__dict__": {k: v for k, v in self.__dict__.items() if k != "callback_manager"}}

    def _get_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        vectors: list[Embedding] = self._embedder.embed(texts).tolist()
        return vectors

    def _get_text_embedding(self, text: str) -> Embedding:
        return self._get_text_embeddings([text])[0]

    def _get_query_embedding(self, query: str) -> Embedding:
        return self._get_text_embedding(query)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return await to_thread(self._get_text_embeddings, texts)

    async def _aget_text_embedding(self, text: str) -> Embedding:
        return await to_thread(self._get_text_embedding, text)

    async def _aget_query_embedding(self, query: str) -> Embedding:
        return await to_thread(self._get_query_embedding, query)
