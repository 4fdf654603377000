"""LangChain's standard suites, unmodified, on both schemes."""

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_tests import integration_tests as standard

from langchain_privrag import PrivRAGByteStore, PrivRAGRetriever, PrivRAGVectorStore


@pytest.fixture
def vault(kb, key, scheme):
    return kb.create_vault("alice", key, scheme)


class TestVectorStore(standard.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, vault):
        return PrivRAGVectorStore(vault, self.get_embeddings())


class TestRetriever(standard.RetrieversIntegrationTests):
    @pytest.fixture(autouse=True)
    def _filled(self, vault):
        self.vault = vault
        self.embedding = DeterministicFakeEmbedding(size=6)
        PrivRAGVectorStore(vault, self.embedding).add_texts(list("abcdef"))

    @property
    def retriever_constructor(self):
        """The suite passes no config, so bind the vault."""
        return lambda **params: PrivRAGRetriever(**params).with_config(vault=self.vault)

    @property
    def retriever_constructor_params(self):
        return {"embedding": self.embedding}

    @property
    def retriever_query_example(self):
        return "a"


class ByteStoreFixtures:
    @pytest.fixture
    def kv_store(self, vault):
        return PrivRAGByteStore(vault)

    @pytest.fixture
    def three_values(self):
        return b"one", b"", b"\x00\xff"


class TestByteStore(ByteStoreFixtures, standard.BaseStoreSyncTests):
    pass


class TestByteStoreAsync(ByteStoreFixtures, standard.BaseStoreAsyncTests):
    pass
