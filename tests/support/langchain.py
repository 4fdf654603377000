"""Embedders for the LangChain tests, and one way to call a method or its async twin."""

import asyncio
import zlib

import numpy as np
from langchain_core.embeddings import Embeddings


class Words(Embeddings):
    """Texts that share words are close. A text of numbers, such as "1 0 2", is that vector."""

    def __init__(self):
        self.texts = []

    def vector(self, text):
        self.texts.append(text)
        try:
            return [float(word) for word in text.split()] or [0.0] * 32
        except ValueError:
            seeds = [zlib.crc32(word.encode(errors="replace")) for word in text.lower().split()]
            return sum(np.random.default_rng(seed).normal(size=32) for seed in seeds).tolist()

    def embed_documents(self, texts):
        return [self.vector(text) for text in texts]

    def embed_query(self, text):
        return self.vector(text)


class AsyncOnly(Words):
    def embed_documents(self, texts):
        raise AssertionError("an async path called the embedder's sync method")

    embed_query = embed_documents

    async def aembed_documents(self, texts):
        return [self.vector(text) for text in texts]

    async def aembed_query(self, text):
        await asyncio.sleep(0)
        return self.vector(text)


class Awaited:
    """Calls the async twin of each method of an object, and waits for it."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        twin = getattr(self._target, f"a{name}", None)
        if twin is None:
            found = getattr(self._target, name)
            return (lambda **kw: Awaited(found(**kw))) if name == "as_retriever" else found
        return lambda *args, **kwargs: asyncio.run(twin(*args, **kwargs))


def ids(found):
    return [(item[0] if isinstance(item, tuple) else item).id for item in found]
