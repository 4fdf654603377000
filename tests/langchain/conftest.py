import pytest

from langchain_privrag import PrivRAGVectorStore
from tests.support.langchain import AsyncOnly, Awaited, Words


@pytest.fixture
def vault(kb, key):
    """One scheme is enough for translation. test_standard.py runs both."""
    return kb.create_vault("alice", key)


@pytest.fixture(params=["sync", "async"])
def store(request, vault):
    """Runs a test on the methods, then on their async twins."""
    if request.param == "sync":
        return PrivRAGVectorStore(vault, Words())
    return Awaited(PrivRAGVectorStore(vault, AsyncOnly()))
