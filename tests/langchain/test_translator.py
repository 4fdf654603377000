"""A real SelfQueryRetriever, with a model that answers with the given filter."""

import json
from datetime import UTC, date, datetime

import pytest
from langchain_classic.retrievers import SelfQueryRetriever
from langchain_core.language_models import FakeListLLM

from langchain_privrag import PrivRAGTranslator, PrivRAGVectorStore
from privrag import InvalidValueError
from tests.support.langchain import Words, ids

FILMS = {
    "a": {"year": 1993, "title": "Jurassic Park", "tags": ["dino"], "day": date(2024, 5, 1)},
    "b": {"year": 2010, "title": "Inception", "tags": [], "day": datetime(2024, 5, 1, 9)},
    "c": {"year": 2019, "day": "2024-05-01T10:00:00"},
    "d": {"year": 2020, "day": datetime(2024, 5, 2, tzinfo=UTC)},
    "e": {"day": "2024-04-30"},
    "f": {"day": "unknown"},
}


@pytest.fixture
def ask(vault):
    store = PrivRAGVectorStore(vault, Words())
    store.add_texts(list(FILMS), list(FILMS.values()), ids=list(FILMS))
    fields = [{"name": name, "description": "", "type": ""} for name in FILMS["a"]]

    def ask(filter, limit=9):
        answer = json.dumps({"query": "a", "filter": filter, "limit": limit})
        retriever = SelfQueryRetriever.from_llm(
            FakeListLLM(responses=[answer]),
            store,
            "",
            fields,
            PrivRAGTranslator(),
            enable_limit=True,
        )
        return "".join(sorted(ids(retriever.invoke("Which films?"))))

    return ask


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ("NO_FILTER", "abcdef"),
        ('eq("year", 2010)', "b"),
        ('ne("year", 2010)', "acdef"),
        ('or(and(gt("year", 1993), lte("year", 2019)), lt("year", 2000))', "abc"),
        ('not(gte("year", 2019))', "abef"),
        ('in("year", [1993, 2020])', "ad"),
        ('nin("year", [1993, 2020])', "bcef"),
        ('contain("tags", "dino")', "a"),
        ('like("title", "park")', "a"),
        ('like("title", "In%")', "b"),
        ('like("day", "2024-05-01")', "c"),
        ('eq("day", "2024-05-01")', "abc"),
        ('ne("day", "2024-05-01")', "def"),
        ('gt("day", "2024-05-01")', "d"),
        ('gte("day", "2024-05-01")', "abcd"),
        ('lt("day", "2024-05-01")', "e"),
        ('lte("day", "2024-05-01")', "abce"),
        ('in("day", ["2024-04-30", "2024-05-02"])', "de"),
        ('gt("day", "2024-05-01T09:30:00")', "cd"),
        ('gt("day", "2024-04-30T23:00:00")', "abcd"),
        ('lt("day", "2024-05-01T09:30:00")', "abe"),
        ('eq("day", "2024-05-01T10:00:00Z")', "c"),
        ('gt("day", "2024-05-01T10:00:00Z")', "d"),
    ],
)
def test_filters(ask, filter, expected):
    assert ask(filter) == expected


def test_limit(ask):
    assert ask("NO_FILTER", limit=1) == "a"


@pytest.mark.filterwarnings("ignore:Dates are expected")
def test_an_impossible_date(ask):
    with pytest.raises(InvalidValueError, match="date"):
        ask('eq("day", "2024-02-31")')
