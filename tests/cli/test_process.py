"""The command as a real process: on a terminal, in a pipe, and as the manual types it."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pexpect
import pytest

from privrag import KnowledgeBase, Passphrase
from privrag.cli.commands import run

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"


def on_terminal(arguments, *answers):
    """The exit code, and all that the terminal showed."""
    command = ["-m", "privrag.cli", *arguments.split()]
    child = pexpect.spawn(
        sys.executable, command, env=os.environ | {"TERM": "xterm"}, encoding="utf-8", timeout=120
    )
    shown = ""
    for answer in answers:
        child.expect(r"(passphrase|confirmation|\[y/N\]): ")
        shown += child.before
        child.sendline(answer)
    shown += child.read()
    child.close()
    return child.exitstatus, shown


def test_passphrases_are_typed_twice_and_never_shown(cli, url, monkeypatch):
    monkeypatch.delenv("PRIVRAG_MASTER_KEY")
    monkeypatch.delenv("PRIVRAG_KEY")
    assert on_terminal("init", "top secret", "top secret")[0] == 0
    code, shown = on_terminal("user add alice", "top secret", "secrte", "secret", *["secret"] * 2)
    assert code == 0
    assert "secret" not in shown
    with KnowledgeBase.open(url, Passphrase("top secret")) as kb:
        assert kb.unlock("alice", Passphrase("secret")).count() == 0


@pytest.mark.parametrize(("answer", "code", "left"), [("", 1, ["alice"]), ("y", 0, [])])
def test_erase_asks_first(cli, kb, alice, answer, code, left):
    assert on_terminal("user erase alice", answer)[0] == code
    assert kb.users() == left


def test_long_work_shows_a_bar_and_a_key_may_be_pasted(cli, alice, key):
    code, shown = on_terminal("user rekey alice", key.export(), key.export())
    assert code == 0
    assert "Re-keying" in shown
    cli.ok("verify", "--user", "alice")


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_help_loads_nothing_heavy():
    result = python(
        "import sys; from privrag.cli import main; sys.argv[1:] = ['--help']; main();"
        "print({'numpy', 'faiss', 'cryptography', 'rich', 'onnxruntime'} & set(sys.modules))"
    )
    assert "keygen" in result.stdout
    assert result.stdout.endswith("set()\n")


def test_the_version_is_printed(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out == f"privrag {version('privrag')}\n"


def test_a_missing_extra_is_named():
    result = python("import sys; sys.modules['typer'] = None; import privrag.cli.__main__")
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*privrag\[cli\]\n", result.stderr)


def test_the_manual_runs_as_written(tmp_path):
    blocks = re.findall(r"^```bash\n(.*?)^```", PAGE.read_text(), re.S | re.M)
    script = f'privrag() {{ "{sys.executable}" -m privrag.cli "$@"; }}\n' + "\n".join(blocks)
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"1\. 0\.\d+  private  .*allergies\.md\n.*penicillin", result.stdout)
    assert "Erased alice." in result.stdout
