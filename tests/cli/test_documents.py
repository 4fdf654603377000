import json
import os
import re
import zipfile
from dataclasses import fields, replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privrag import Hit
from privrag.cli import documents
from privrag.local import MAX_TOKENS


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pdf(text, trailer=""):
    return drawn([(72, 720, text)], trailer)


def drawn(pieces, trailer=""):
    """A page with each (x, y, text), stored in that order."""
    stream = "\n".join(f"BT /F1 12 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in pieces)
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R"
        f"/Resources<</Font<</F1 {font}>>>>>>",
        f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<</Size 5/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n"


LOCK = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"


def write_docx(name, text):
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    body = f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body>"
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{space}">{body}</w:document>')


def stored(vault):
    return sorted((Path(c.metadata["source"]).name, c.text) for c in vault.chunks())


def test_each_type_is_found_by_its_phrase(cli, alice):
    write("in/a.PDF", pdf("The lighthouse keeper rows ashore"))
    write_docx("in/b.docx", "Quarterly invoices are overdue")
    write("in/c.html", "<script>hidden()</script><p>Bees &amp; wasps pollinate orchards</p>")
    write("in/deep/d.md", "# Recipe\n\nKnead the dough twice")
    write("in/e.csv", "team,city\nGoalkeepers United,Leeds\n")
    write("in/f.txt", "Volcanoes erupt with ﬁery lava")
    assert "Added 6 of 6 files" in cli.ok("add", "--user", "alice", "in")
    for name, phrase in {
        "a.PDF": "lighthouse keeper",
        "b.docx": "invoices are overdue",
        "c.html": "Bees & wasps",
        "deep/d.md": "Knead the dough",
        "e.csv": "Goalkeepers United",
        "f.txt": "fiery lava",
    }.items():
        [hit] = cli.hits("-k", 1, phrase)
        assert phrase in hit["text"]
        assert hit["metadata"] == {"source": os.path.realpath(f"in/{name}"), "chunk": 0}
    assert list(hit) == [field.name for field in fields(Hit)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(tmp_path, encoding, newline):
    text = "The café opens at nine, and the naïve waiter is late.\n\nIt closes at five."
    path = write(tmp_path / "a.txt", text.replace("\n", newline).encode(encoding))
    assert documents.read(path) == text


def test_a_pdf_is_read_by_columns_and_its_table_by_rows(tmp_path):
    left, right = ([f"{side} column, line {n}" for n in range(9)] for side in ("Left", "Right"))
    rows = [["Drug", "Dose", "Time"], ["Aspirin", "75", "noon"], ["Insulin", "12", "night"]]
    pieces = [
        (x, 720 - 14 * n, line)
        for x, column in ((72, left), (320, right))
        for n, line in enumerate(column)
    ]
    for n, row in enumerate(rows):
        pieces += [(72 + 150 * place, 500 - 14 * n, cell) for place, cell in enumerate(row)]
    text = documents.read(write(tmp_path / "a.pdf", drawn(pieces)))
    assert text.splitlines() == [*left, *right, "", *map(" ".join, rows)]


def test_an_indent_in_a_pdf_starts_a_paragraph_only_after_a_sentence(tmp_path):
    pieces = [(72, 720, "One."), (72, 706, "Two."), (84, 692, "Three"), (96, 678, "hangs.")]
    assert documents.read(write(tmp_path / "a.pdf", drawn(pieces))) == "One.\nTwo.\n\nThree\nhangs."


def test_a_narrow_gap_in_a_pdf_parts_two_words(tmp_path):
    pieces = [(72, 720, "no"), (88, 720, "dose")]  # "no" is 13.3 points wide
    assert documents.read(write(tmp_path / "a.pdf", drawn(pieces))) == "no dose"


@pytest.mark.parametrize("limit", ["max_chars_per_page", "max_total_chars", "max_output_chars"])
def test_a_pdf_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(documents.pdf, "LIMITS", replace(documents.pdf.LIMITS, **{limit: 10}))
    assert documents.read(write(tmp_path / "a.pdf", pdf("x" * 10))) == "x" * 10
    with pytest.raises(documents.Unreadable, match="too large"):
        documents.read(write(tmp_path / "a.pdf", pdf("x" * 11)))


def test_a_decimal_comma_stays_in_its_number(tmp_path):
    assert documents.read(write(tmp_path / "a.csv", "drug;mg\r\nx;2,5\r\n")) == "drug;mg\nx;2,5"


def test_an_accent_far_into_a_file(tmp_path):
    text = "Plain words. " * 10_000 + "Café."
    assert documents.read(write(tmp_path / "a.txt", text)) == text


def test_bad_files_are_named_and_the_rest_go_in(cli, alice, key, monkeypatch):
    monkeypatch.setattr(documents, "FILE_BYTES", 2000)
    bad = {
        "scan.pdf": (pdf(""), "OCR"),
        "locked.pdf": (pdf("x", LOCK), "password"),
        "broken.pdf": ("not a PDF", "damaged"),
        "broken.docx": ("not a zip", "damaged"),
        "empty.txt": ("", "no text"),
        "large.txt": ("word " * 500, "larger"),
        "keys.txt": (f"mine is {key.export()}", "holds a privrag key"),
        "photo.jpg": ("x", "type"),
    }
    for name, (content, _) in bad.items():
        write(name, content)
    write("good.txt", "Fine.")
    os.mkfifo("pipe.txt")
    result = cli("add", "--user", "alice", *bad, "missing.txt", "pipe.txt", "good.txt")
    causes = dict(line.split(": ", 2)[1:] for line in result.err.splitlines())
    for name, (_, cause) in bad.items():
        assert cause in causes.pop(name)
    assert "No such file" in causes.pop("missing.txt")
    assert list(causes) == ["pipe.txt"]
    assert result.code == 1
    assert stored(alice) == [("good.txt", "Fine.")]


def test_a_folder_leaves_out_hidden_files_links_and_other_types(cli, kb):
    for name in ("in/a.txt", "in/.b.txt", "in/.git/c.txt", "in/~$d.docx", "in/e.png", "out/f.txt"):
        write(name, "Text.")
    Path("in/link.txt").symlink_to("../out/f.txt")
    Path("in/folder").symlink_to("../out")
    result = cli("add", "--public", "in", "in/../in/a.txt")
    skipped = sorted(line.split(": ")[1] for line in result.err.splitlines())
    assert (result.code, skipped) == (0, ["in/e.png", "in/folder", "in/link.txt"])
    assert stored(kb.public) == [("a.txt", "Text.")]
    os.mkdir("empty")
    assert "no documents" in cli.error("add", "--public", "empty")


def test_adding_again_replaces_a_files_chunks(cli, alice, monkeypatch):
    write("one/a.txt", "An old sentence. " * 150)
    write("two/a.txt", "Same name.")
    cli.ok("add", "--user", "alice", "one", "two")
    assert alice.count() > 3
    write("one/a.txt", "New.")
    monkeypatch.chdir("one")
    cli.ok("add", "--user", "alice", "a.txt")
    assert stored(alice) == [("a.txt", "New."), ("a.txt", "Same name.")]


def test_remove_takes_files_and_folders(cli, kb, alice):
    for name in ("in/a.txt", "in/sub/b.txt", "inner/c.txt", "d.txt"):
        write(name, "Text.")
    cli.ok("add", "--user", "alice", ".")
    cli.ok("add", "--public", "d.txt")
    os.remove("d.txt")
    cli.ok("remove", "--user", "alice", "in/", "d.txt")
    assert stored(alice) == [("c.txt", "Text.")]
    assert "no chunk" in cli.error("remove", "--user", "alice", "d.txt")
    cli.ok("remove", "--public", "d.txt")
    assert kb.public.count() == 0


def test_an_empty_path_does_not_mean_this_folder(cli, alice):
    cli.ok("add", "--user", "alice", write("a.txt", "Text."))
    for command in ("add", "remove"):
        assert "empty" in cli.error(command, "--user", "alice", "")
    assert alice.count() == 1


def test_a_search_covers_own_and_public_chunks_only(cli, kb, alice, key):
    kb.create_vault("bob", key)
    for who in ("alice", "bob"):
        cli.ok("add", "--user", who, write(f"{who}.txt", f"The salary of {who}."))
    cli.ok("add", "--public", write("all.txt", "Salaries are paid monthly, under code QX7."))
    hits = cli.hits("The", "salary", "of", "bob.")
    assert [(hit["source"], hit["text"][:19]) for hit in hits] == [
        ("private", "The salary of alice"),
        ("public", "Salaries are paid m"),
    ]
    assert cli.hits("--hybrid", "The salary of QX7")[0]["source"] == "public"
    assert "alice" not in cli.ok("search", "--public", "The salary of alice.")


def test_no_control_character_reaches_the_terminal(cli, alice):
    text = "Plain [bold]words \x1b]0;title\x07 and \x9b2J \x08\x7f \u202e end of the note."
    name = os.fsdecode(b"a\x1b[2J\n\xff.txt")
    write(name, text)
    write(f"{name}.png", "x")
    results = [cli("add", "--user", "alice", "."), cli("search", "--user", "alice", "words")]
    results.append(cli("search", "--user", "alice", "--json", "words"))
    for result in results:
        assert (result.out + result.err).replace("\n", "").isprintable()
    assert r"[bold]words \x1b]0;title\x07" in results[1].out
    [hit] = json.loads(results[2].out)
    assert (hit["text"], Path(hit["metadata"]["source"]).name) == (text, name)


def test_json_is_valid_for_any_metadata(cli, alice, embedder):
    metadata = {"on": date(2024, 5, 1), "n": [float("nan"), 1.5], "_privrag_node": "x"}
    alice.add(["Text."], embedder.embed(["Text."]), [metadata])
    assert cli.hits("text")[0]["metadata"] == {"on": "2024-05-01", "n": ["nan", 1.5]}


@pytest.mark.parametrize("dimension", [3, 384])
@pytest.mark.parametrize("where", ["the vault", "the public corpus"])
def test_another_models_vectors_are_refused(cli, kb, alice, where, dimension):
    foreign = alice if where == "the vault" else kb.public
    foreign.add(["a", "b"], np.random.default_rng(0).normal(size=(2, dimension)))
    for command in ("add", "search"):
        line = cli.error(command, "--user", "alice", write("a.txt", "Text."))
        assert f"{where} holds vectors of another embedding model" in line
    assert alice.count() + kb.public.count() == 2
    foreign.clear()
    cli.ok("add", "--user", "alice", "a.txt")


def test_a_closely_related_model_is_refused(cli, alice, embedder):
    own, other = embedder.embed(["Text.", "Volcanoes"])
    other -= (other @ own) * own
    alice.add(["Text."], [0.8 * own + 0.6 * other / np.linalg.norm(other)])
    assert "another embedding model" in cli.error("search", "--user", "alice", "text")


def test_a_vault_that_llamaindex_filled_with_this_model_is_accepted(cli, alice, embedder):
    from llama_index.core import SimpleDirectoryReader, VectorStoreIndex

    from llamaindex_privrag import LocalEmbedding, storage_context

    files = SimpleDirectoryReader(write("in/a.txt", "Short note.").parent.resolve()).load_data()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("privrag.local.LocalEmbedder", lambda _: embedder)
        model = LocalEmbedding()
    VectorStoreIndex.from_documents(files, storage_context(alice), embed_model=model)
    assert cli.hits("note")[0]["text"] == "Short note."


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["{} ", "{}. ", "{}\n", "{}\n\n", "漢{} "]), min_size=1, max_size=9),
    st.integers(1, 5000),
)
def test_pieces_fit_the_model_and_lose_no_word(embedder, forms, length):
    text = "".join(forms[n % len(forms)].format(f"w{n}x") for n in range(length))
    pieces = documents.split(text, embedder)
    assert max(map(embedder.count_tokens, pieces)) <= MAX_TOKENS
    found = set(re.findall(r"w\d+x", " ".join(pieces)))
    assert found == {f"w{n}x" for n in range(length)}
