import os

import pytest
from hypothesis import settings

from privrag import Key, KnowledgeBase
from tests.support.needs import need
from tests.support.postgres import Postgres, find_binaries

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False"}
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false"}
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_state_folder(tmp_path_factory):
    os.environ["PRIVRAG_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def postgres():
    server = Postgres(need(find_binaries(), "PostgreSQL"), "-c fsync=off")
    yield server
    server.remove()


@pytest.fixture(params=["records", "chain"])
def scheme(request):
    return request.param


@pytest.fixture
def url(tmp_path):
    """A SQLite path. The tests under core/ override this to run on both engines."""
    return str(tmp_path / "kb.db")


@pytest.fixture
def master():
    return Key.generate()


@pytest.fixture
def key():
    return Key.generate()


@pytest.fixture
def kb(url, master):
    with KnowledgeBase.create(url, master) as opened:
        yield opened


@pytest.fixture
def vault(kb, key, scheme):
    return kb.create_vault("alice", key, scheme)
