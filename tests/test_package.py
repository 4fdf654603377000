"""The distribution, installed as a user would, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.needs import need

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]

CORE_ALONE = """
import importlib.util
from privrag import Key, KnowledgeBase, MissingExtraError

assert not any(map(importlib.util.find_spec, ["core", "langchain_core", "llama_index"]))
with KnowledgeBase.create("kb.db", Key.generate()) as kb:
    vault = kb.create_vault("alice", Key.generate())
    vault.add(["near", "far"], [[1, 0], [0, 1]])
    print(vault.search_hybrid("near", [1, 0.1], 1)[0].text)

for extra, code in {
    "langchain": "import langchain_privrag",
    "llamaindex": "import llamaindex_privrag",
    "local": "from privrag.local import LocalEmbedder; LocalEmbedder().embed(['text'])",
    "postgres": "KnowledgeBase.open('postgresql://127.0.0.1:1/none', Key.generate())",
}.items():
    try:
        exec(code)
    except MissingExtraError as error:
        print(extra, f"privrag[{extra}]" in str(error))
"""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, text=True, capture_output=True, check=False)


def wheel(folder):
    subprocess.run([*UV, "build", "--out-dir", folder, ROOT], check=True)
    (built,) = folder.glob("*.whl")
    top = {name.split("/")[0] for name in zipfile.ZipFile(built).namelist() if "dist-" not in name}
    assert top == {"privrag", "langchain_privrag", "llamaindex_privrag"}
    return built


def git_url(folder):
    need(shutil.which("git") and (ROOT / ".git").exists(), "git, or this checkout's history,")
    return f"privrag @ git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_core_installs_and_works_alone(source, tmp_path):
    python = tmp_path / "env/bin/python"
    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", python, source(tmp_path)], check=True)

    result = run(python, "-c", CORE_ALONE, cwd=tmp_path)
    expected = ["near", "langchain True", "llamaindex True", "local True", "postgres True"]
    assert result.stdout.splitlines() == expected, result.stderr

    command = run(tmp_path / "env/bin/privrag", "--help", cwd=tmp_path)
    assert command.returncode != 0
    assert "privrag[cli]" in command.stderr
    assert "Traceback" not in command.stderr
