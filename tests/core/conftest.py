import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "kb.db")
    return request.getfixturevalue("postgres").new_url()


@pytest.fixture
def small_pages(monkeypatch):
    """A few chunks to a page, so that small tests cross many page boundaries."""
    monkeypatch.setattr("privrag.engine.layout.PAGE_BYTES", 700)
