import pytest

from privrag import Key, KnowledgeBase


@pytest.fixture
def alice(kb, key):
    """A vault of the default scheme, for what does not depend on the scheme."""
    return kb.create_vault("alice", key)


@pytest.fixture(scope="module")
def reused(tmp_path_factory):
    """One vault for all the examples of a property test, each of which clears it."""
    with KnowledgeBase.create(":memory:", Key.generate()) as kb:
        yield kb.create_vault("alice", Key.generate())
