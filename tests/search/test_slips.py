"""Easy slips that would otherwise go through in silence."""

import pytest

from privrag import Corpus, InvalidTypeError, KnowledgeBase


async def is_old(metadata):
    return False


@pytest.mark.parametrize(
    "filter", [lambda m: (value == 9 for value in m.values()), lambda m: is_old(m), is_old]
)
def test_a_filter_that_gives_no_answer_deletes_nothing(vault, filter):
    vault.add(["a", "b"], [[1, 0], [0, 1]], [{"n": 1}, {"n": 2}])
    with pytest.raises(InvalidTypeError, match="must return its answer"):
        vault.delete(filter=filter)
    assert vault.count() == 2


def test_a_set_is_not_paired_by_position(vault):
    with pytest.raises(InvalidTypeError, match="no order"):
        vault.add(["a", "b"], [[1, 0], [0, 1]], ids={"a", "b"})
    assert vault.count() == 0


def test_a_string_does_not_switch_the_public_corpus_on(vault):
    with pytest.raises(InvalidTypeError, match="True or False"):
        vault.search([1, 0], public="false")


def test_a_corpus_needs_a_name(vault):
    class Nameless(Corpus):
        def nearest(self, vector, k, filter):
            return []

    with pytest.raises(InvalidTypeError, match="name"):
        vault.search([1, 0], include=[Nameless()])


@pytest.mark.parametrize("state_dir", [5, b"state", "a\0"])
def test_a_state_folder_must_be_a_path(url, master, state_dir):
    with pytest.raises(InvalidTypeError, match="state_dir"):
        KnowledgeBase.create(url, master, state_dir=state_dir)
