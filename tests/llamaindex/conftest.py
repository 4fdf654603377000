import pytest
from llama_index.core import Settings
from llama_index.core.llms import MockLLM

from llamaindex_privrag import PrivRAGVectorStore
from privrag import KnowledgeBase
from tests.support.llamaindex import Words


@pytest.fixture(autouse=True)
def model(monkeypatch):
    """LlamaIndex would otherwise fall back on hosted models."""
    words = Words()
    monkeypatch.setattr(Settings, "_embed_model", words)
    monkeypatch.setattr(Settings, "_llm", MockLLM())
    return words


@pytest.fixture
def store(vault):
    return PrivRAGVectorStore(vault)


@pytest.fixture
def restart(kb, vault, url, master, key):
    """Closes the knowledge base, and returns the vault from a new one."""
    opened = [kb]

    def again():
        opened.pop().close()
        opened.append(KnowledgeBase.open(url, master))
        return opened[0].unlock("alice", key)

    yield again
    opened[0].close()
