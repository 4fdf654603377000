"""Each layer imports only what the design allows."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import privrag

ROOT = Path(__file__).parents[1]
VALUES = {
    f"privrag.{name}" for name in ("errors", "limits", "codec", "opaque", "inputs", "results")
}
PUBLIC = {f"privrag.{name}" for name in (*privrag.__all__, "extras", "limits", "local", "outside")}
FRAMEWORKS = ("langchain", "llama", "langgraph")

# Folder: what it may import from privrag besides itself, and outside modules that it must not.
LAYERS = {
    "core/privrag/crypto": (VALUES, ("sqlite3", "psycopg", "socket", "pathlib", "faiss")),
    "core/privrag/schemes": (VALUES | {"privrag.crypto"}, ("sqlite3", "psycopg", "cryptography")),
    "core/privrag/storage": (
        {"privrag.errors", "privrag.limits", "privrag.extras"},
        ("cryptography", "msgpack", "numpy", "faiss"),
    ),
    "core/privrag/search": (VALUES, ("cryptography", "hmac", "sqlite3", "psycopg")),
    "core/privrag/engine": (
        VALUES | {"privrag.crypto", "privrag.schemes", "privrag.storage", "privrag.search"},
        ("cryptography", "sqlite3", "psycopg", "faiss"),
    ),
    "core/privrag/cli": (PUBLIC, ("cryptography", "sqlite3", "psycopg", "faiss")),
    "langchain_privrag": (PUBLIC, ("llama", "langchain_community", "cryptography", "faiss")),
    "llamaindex_privrag": (PUBLIC, ("langchain", "cryptography", "faiss")),
}


def imports(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} hides an import behind a relative one"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", LAYERS)
def test_layer(folder):
    allowed, forbidden = LAYERS[folder]
    own = folder.removeprefix("core/").replace("/", ".")
    names = set(imports(folder))
    inside = {".".join(name.split(".")[:2]) for name in names if name.startswith("privrag.")}
    assert inside <= allowed | {own}
    assert not [name for name in names if name.startswith(forbidden)]


def test_the_core_imports_no_framework():
    assert not [name for name in imports("core/privrag") if name.startswith(FRAMEWORKS)]


def test_importing_privrag_loads_no_extra():
    code = "import sys; from privrag import KnowledgeBase; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    extras = (*FRAMEWORKS, "psycopg", "fastembed", "typer", "boto", "hvac")
    assert not [name for name in loaded if name.startswith(extras)]
