"""Every Python block in the docs runs, and every link between pages leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kms import Moto, VaultServer
from tests.support.needs import need

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def start_vault():
    return VaultServer(need(shutil.which("vault"), "HashiCorp Vault"))


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, request):
    code, servers = code_of(page), {}
    if "DATABASE_URL" in code:
        servers["DATABASE_URL"] = request.getfixturevalue("postgres").new_url()
    for word, start in {"AWS_": Moto, "VAULT_ADDR": start_vault}.items():
        if word in code:
            request.addfinalizer((server := start()).stop)
            servers |= server.environment
    (tmp_path / "page.py").write_text(code)
    result = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | servers,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
