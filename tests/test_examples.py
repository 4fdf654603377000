import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"))


def sections(text, separator):
    """Each section's first line, and the rest of it."""
    return [part.partition("\n")[::2] for part in text.split(separator)]


def assert_own_context(title, answer):
    own, other = ("Alice", "Bob") if title.startswith("Alice") else ("Bob", "Alice")
    assert {"Alice": "take warfarin", "Bob": "take metformin"}[own] in answer
    assert other not in answer


def test_two_patients(tmp_path):
    command = [sys.executable, EXAMPLES / "two_patients.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    answers = dict(sections(result.stdout, "\n\n"))
    for patient in ("Alice Example", "Bob Sample"):
        for framework in ("LangChain chain", "LlamaIndex query engine"):
            answer = answers[f"{patient}, {framework}:"]
            assert_own_context(patient, answer)
            assert "pharmacy" in answer
    assert "Bob Sample sees a counsellor" in answers["An ordinary shared store:"]
    assert "Bob Sample" not in answers["privrag:"]
    assert "Alice Example" in answers["privrag:"]
    assert not os.listdir(tmp_path)


@pytest.fixture
def execute(monkeypatch):
    """Run a notebook, and return what each cell printed and how many pictures there were."""
    monkeypatch.delenv("CHAT_MODEL", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def execute(name):
        notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": EXAMPLES}}).execute()
        cells = [cell.get("outputs", []) for cell in notebook.cells]
        printed = ["".join(o.text for o in cell if o.get("name") == "stdout") for cell in cells]
        pictures = sum("image/png" in o.get("data", {}) for cell in cells for o in cell)
        return list(filter(None, printed)), pictures

    return execute


def assert_each_patient_answered(printed):
    answers = sections(printed, "--- ")[1:]
    assert [title for title, _ in answers] == ["Alice Example", "Bob Sample"]
    for title, answer in answers:
        assert_own_context(title, answer)


def test_langchain_notebook(execute):
    (chain, refusal, agent), _ = execute("langchain_many_users")
    assert_each_patient_answered(chain)
    assert "no vault" in refusal
    assert_each_patient_answered(agent)


def test_llamaindex_notebook(execute):
    (engine, updated), pictures = execute("llamaindex_query_engine")
    assert_each_patient_answered(engine)
    assert "apixaban" in updated
    assert "take warfarin" not in updated
    assert pictures == 1


def test_security_notebook(execute):
    (injection, holder, tampering, rollback, methods), pictures = execute("security_story")
    (_, leaked), (title, protected) = sections(injection, "--- ")[1:]
    assert "Bob Sample sees a counsellor" in leaked
    assert "sees 0 of" in title
    assert "Bob Sample" not in protected
    assert holder.count("is in the file: False") == 3
    assert tampering.count("IntegrityError") == 2
    assert rollback.startswith("RollbackError")
    assert "Same hits: True" in methods
    assert pictures == 1


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_saved_outputs_hold_no_error_or_machine_path(path):
    outputs = [o for cell in nbformat.read(path, 4).cells for o in cell.get("outputs", [])]
    assert outputs
    for output in outputs:
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        shown = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert " /" not in shown
