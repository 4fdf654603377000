"""Other clients of one knowledge base, and what a leaked key is worth against its rows."""

import tempfile
from contextlib import contextmanager

from privrag import IntegrityError, KnowledgeBase
from privrag.engine.head import open_head
from tests.support.holder import holding


@contextmanager
def another_host(url, master):
    """A client that shares no memory and no checkpoints with any other."""
    with (
        tempfile.TemporaryDirectory() as state,
        KnowledgeBase.open(url, master, state_dir=state) as kb,
    ):
        yield kb


def dump(url):
    with holding(url) as holder:
        return {table: sorted(rows, key=repr) for table, rows in holder.dump().items()}


def restore(url, rows):
    with holding(url) as holder:
        holder.load(rows)


def secrets_of(vault):
    """All that a handle knows: its entry, head and vault key."""
    return vault._access.snapshot()


def head_opens(url, leaked):
    """Whether the key in these secrets still opens the vault's stored head."""
    (row,) = [row for row in dump(url)["privrag_heads"] if row["vault"] == leaked.entry.vault]
    try:
        open_head(leaked.entry, row["sealed"], row["tag"], leaked.key)
    except IntegrityError as error:
        return "do not belong together" in str(error)
    return True


def uses(vault, area):
    """One call of each kind that a handle and its area offer."""
    query = [1.0] * 8
    return [
        lambda: vault.search(query),
        lambda: vault.search_keywords("note", public=False),
        lambda: vault.get(["a0"]),
        lambda: vault.add(["late"], [query]),
        lambda: vault.delete(["a0"]),
        lambda: area.get(["k"]),
        lambda: area.put({"k": "late"}),
        *(vault.count, vault.chunks, vault.clear, vault.verify, vault.areas, area.clear),
    ]


def refusals(vault, area):
    """The type of error that each of those calls raises, None standing for success."""
    found = set()
    for use in uses(vault, area):
        try:
            use()
            found.add(None)
        except Exception as error:
            found.add(type(error))
    return found
